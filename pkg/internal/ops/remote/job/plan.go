// Package job is a node's end of a command from another host. The supervisor starts a process for the command, and passes the
// caller's requests on to that process's socket. It keeps no state of its own, so the next supervisor can carry on.
package job

import (
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote"
)

// Plan is what a build makes of a call's words. The server decides by it, and the node makes it again before it runs anything.
type Plan struct {
	// Help is set, and nothing else, if the words ask for a command's help.
	Help string
	// Tool and Tier are the name and the verb of the right that the command needs.
	Tool string
	Tier operation.Tier
	// Summary describes the command for logs, without secrets.
	Summary string
	// NeedsNode is set for a command about one node. Any server can run the others, but better not the one that Avoid names.
	NeedsNode bool
	Avoid     string
	remote.Files
	// Args returns the command line. path returns where the node has a file of the caller's.
	Args func(path func(name string) string) []string
}

// Planner refuses words that are no command for another host to run, with an error for the user.
type Planner func(args []string) (Plan, error)
