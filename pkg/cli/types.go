package cli

import (
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/command"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// The engine uses these types itself, so they are defined there. Their fields are part of this API.

// NodeLayout holds the paths on a node.
type NodeLayout = layout.NodeLayout

// ComponentVersions holds the versions of a build's parts, taken from the build.
type ComponentVersions = version.ComponentVersions

// ErrExitCode is an error that ends the program with its Code, and prints nothing. A pointer to it works too.
type ErrExitCode = cmdutil.ErrExitCode

// ErrUsage is wrong usage. The program prints its message and a hint, and exits with 2.
type ErrUsage = cmdutil.ErrUsage

// UsageError returns an ErrUsage. The hint says what to type instead.
func UsageError(message, hint string) error { return cmdutil.Usage(message, hint) }

// Command is a command of a distribution's own: its Name, its Usage for the help, and Run, which parses its own flags.
type Command = command.Extra

// CommandEnv gives a Command its Args, its Stdin, Stdout and Stderr, the node's Layout and the build's Versions.
type CommandEnv = command.ExtraEnv
