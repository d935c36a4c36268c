package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/coredns/caddy"
)

const (
	// customVariable names the directory from which the Corefile imports the files of the ConfigMap coredns-custom.
	customVariable = "COREDNS_CUSTOM"
	// checkVariable names a Corefile that this process is only to check.
	checkVariable = "_COREDNS_CHECK"
)

// check reads a Corefile as a start would, and opens no port.
func check(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return caddy.ValidateAndExecuteDirectives(caddy.CaddyfileInput{Contents: text, Filepath: path, ServerTypeName: "dns"}, nil, true)
}

// leaveOutBadFiles keeps a mistake in coredns-custom from taking the cluster's DNS down. A running CoreDNS keeps its last good
// config, but a new one would not start. So it starts without those files, and starts again once they are corrected.
func leaveOutBadFiles() {
	dir, i := os.Getenv(customVariable), slices.Index(os.Args, "-conf")
	if dir == "" || i < 0 || i+1 == len(os.Args) {
		return
	}
	// Two placeholders are always there.
	overrides, _ := filepath.Glob(dir + "/*.override")
	servers, _ := filepath.Glob(dir + "/*.server")
	if len(overrides)+len(servers) <= 2 {
		return
	}
	// The check has side effects, so it runs in another process.
	env := append(os.Environ(), checkVariable+"="+os.Args[i+1])
	try := func() ([]byte, error) {
		checking := exec.CommandContext(context.Background(), os.Args[0])
		checking.Env = env
		return checking.CombinedOutput()
	}
	said, err := try()
	if err == nil {
		return
	}
	fmt.Printf("[ERROR] The ConfigMap coredns-custom is not used until it is corrected: %s", said)
	_ = os.Setenv(customVariable, filepath.Dir(os.Args[i+1])) // no such files are there
	go func() {
		for range time.Tick(30 * time.Second) {
			if _, err := try(); err == nil {
				fmt.Println("[INFO] The ConfigMap coredns-custom is correct now; starting again")
				fmt.Println("[ERROR] Cannot start again:", syscall.Exec(os.Args[0], os.Args, env[:len(env)-1]))
			}
		}
	}()
}
