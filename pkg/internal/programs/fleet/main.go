// Command keelson-fleet is `keelson fleet` alone, for a workstation of any system.
package main

import (
	"os"

	"keelson.dev/keelson/pkg/internal/cmdline"
	"keelson.dev/keelson/pkg/internal/fleet/commands"
)

// version is set by the linker.
var version = "unknown"

func main() {
	terminal := cmdline.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	os.Exit(terminal.ExitCode(cmdline.Run(terminal.Root("keelson-fleet", commands.Usage, version, commands.All(terminal, "")), os.Args)))
}
