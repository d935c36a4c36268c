// Command faulty is a build for upgrades to fail on. Its API server never gets ready, and it exits at once as a
// server on a host that has the file /etc/exit-at-once.
package main

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/cli"
)

func main() {
	if filepath.Base(os.Args[0]) == "kube-apiserver" {
		time.Sleep(24 * time.Hour)
	}
	if _, err := os.Stat("/etc/exit-at-once"); err == nil && slices.Contains(os.Args, "server") {
		os.Exit(3)
	}
	cli.Main(cli.Stock())
}
