package command

import "keelson.dev/keelson/pkg/internal/app/multicall"

// Daemon returns the entry point of the long-running program that args[0] selects, or nil.
func Daemon(programs map[string]func() int, args []string) func() int {
	return multicall.Daemon(programs, args)
}
