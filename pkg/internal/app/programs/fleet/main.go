// Command keelson-fleet is `keelson fleet`, and the commands that go through the API, for a workstation of any system.
package main

import (
	"context"
	"os"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/fleetcmd"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
)

// version is set by the linker.
var version = "unknown"

func main() {
	terminal := cmdutil.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	const name = "keelson-fleet"
	commands := fleetcmd.All(terminal, "")
	cmdutil.AddExamples(name, commands, fleetcmd.Examples)
	commands = remotecmd.Standalone(terminal, commands, os.Args[1:])
	os.Exit(terminal.ExitCode(cmdutil.Run(context.Background(), terminal.Root(name, fleetcmd.Usage+"; or through its API, with a kubeconfig", version, commands), os.Args)))
}
