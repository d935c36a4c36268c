// Package openrc owns Keelson's service on a host that runs OpenRC, as Alpine does. On any other host its functions do nothing.
package openrc

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"

	"keelson.dev/keelson/packaging"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

const (
	// Service is the service's name.
	Service = "keelson"
	// Script is the file that defines it.
	Script = "/etc/init.d/" + Service

	enabled = "/etc/runlevels/default/" + Service
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Runs reports whether OpenRC starts the host's services.
func Runs() bool { return exists("/run/openrc/softlevel") && !facts.RunsSystemd() }

// Enabled reports whether OpenRC starts the node at boot.
func Enabled() bool { return Runs() && exists(enabled) }

func isOurs() bool {
	script, _ := os.ReadFile(Script)
	return bytes.Contains(script, []byte("# Installed by Keelson"))
}

func run(ctx context.Context, program string, args ...string) error {
	// The output goes to a file, because the daemon would keep a pipe open.
	output, err := os.CreateTemp("/run", ".keelson-openrc")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(output.Name()) }()
	defer output.Close()
	command := exec.CommandContext(ctx, program, args...)
	command.Stdout, command.Stderr = output, output
	if err := command.Run(); err != nil {
		said, _ := os.ReadFile(output.Name())
		return fmt.Errorf("%s: %w: %s", command, err, bytes.TrimSpace(said))
	}
	return nil
}

// Install writes the service and enables it.
func Install(ctx context.Context) error {
	if exists(Script) && !isOurs() {
		return fmt.Errorf("%s is not Keelson's; move it away, and run this again", Script)
	} else if err := atomicfile.WriteFile(Script, packaging.OpenRCService(), 0o755); err != nil {
		return err
	}
	return run(ctx, "rc-update", "add", Service, "default")
}

// Restart starts the supervisor, or replaces it. Pods keep running.
func Restart(ctx context.Context) error { return run(ctx, "rc-service", Service, "restart") }

// Stop stops the service, and with it the node.
func Stop(ctx context.Context) error {
	if !Runs() || !isOurs() {
		return nil
	}
	return run(ctx, "rc-service", "--ifstarted", Service, "stop")
}

// Disable keeps the next boot from starting the node.
func Disable(ctx context.Context) error {
	if !Enabled() {
		return nil
	}
	return run(ctx, "rc-update", "del", Service, "default")
}

// Uninstall stops the service and removes it.
func Uninstall(ctx context.Context) error {
	if !isOurs() {
		return nil
	} else if err := Disable(ctx); err != nil {
		return err
	} else if err := Stop(ctx); err != nil {
		return err
	}
	return atomicfile.Remove(Script)
}
