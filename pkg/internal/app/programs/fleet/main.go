// Command keelson-fleet is `keelson fleet` alone, for a workstation of any system.
package main

import (
	"os"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/fleetcmd"
)

// version is set by the linker.
var version = "unknown"

func main() {
	terminal := cmdutil.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	const name = "keelson-fleet"
	commands := fleetcmd.All(terminal, "")
	cmdutil.AddExamples(name, commands, fleetcmd.Examples)
	os.Exit(terminal.ExitCode(cmdutil.Run(terminal.Root(name, fleetcmd.Usage, version, commands), os.Args)))
}
