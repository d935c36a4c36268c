// Command faulty is a build for upgrades to fail on. Its API server never gets ready, unless that has the variable
// FAULTY=no. Its kubelet exits if it has FAULTY=yes. As a server it exits at once on a host that has the file /etc/exit-at-once.
package main

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/cli"
)

func main() {
	if name := filepath.Base(os.Args[0]); name == "kube-apiserver" && os.Getenv("FAULTY") != "no" {
		time.Sleep(24 * time.Hour)
	} else if name == "kubelet" && os.Getenv("FAULTY") == "yes" {
		os.Exit(3)
	}
	if _, err := os.Stat("/etc/exit-at-once"); err == nil && slices.Contains(os.Args, "server") {
		os.Exit(3)
	}
	cli.Main(cli.Stock())
}
