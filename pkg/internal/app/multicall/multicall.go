// Package multicall starts the long-running program that the Keelson binary is called as, through a link or a mount.
//
// In such a process, package skipinit has left out the initializers of every package that the program does not import.
// So the code here, and the descriptors that it reads, must not use a package-level variable that takes code to initialize.
package multicall

import (
	"fmt"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/app/multicall/gctune"
	_ "keelson.dev/keelson/pkg/internal/app/multicall/skipinit" // its init function does the skipping
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Daemons returns the long-running programs in the binary, by name: the components, and metrics-server, which a stack's pod runs.
func Daemons() map[string]render.Program {
	all := map[string]render.Program{component.MetricsServer: {Upstream: "keelson.dev/keelson/pkg/internal/app/upstream/metrics"}}
	for _, c := range components.All() {
		if c.Program.Linked() {
			all[c.Name] = c.Program
		}
	}
	return all
}

// Daemon returns the entry point that args[0] selects, or nil. upstream has the entry points of upstream's programs, by name.
func Daemon(upstream map[string]func() int, args []string) func() int {
	name := filepath.Base(args[0])
	program, known := Daemons()[name]
	if !known {
		return nil
	}
	return func() int {
		defer gctune.Collect()()
		os.Args = append([]string{name}, args[1:]...)
		if program.Before != nil {
			if err := program.Before(os.Args); err != nil {
				fmt.Fprintln(os.Stderr, name, "is not started:", err)
				return 1
			}
		}
		if program.Main != nil {
			return program.Main()
		}
		return upstream[name]()
	}
}
