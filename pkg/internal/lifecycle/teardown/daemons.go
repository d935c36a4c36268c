package teardown

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

// Daemons lists the processes that run one of the node's installed daemons or shims, even if the node has no record of them.
func Daemons(l layout.Layout) ([]process.Info, error) {
	all, err := thisMachine{}.processes()
	return daemonsAmong(thisMachine{}, all, l), err
}

func daemonsAmong(m machine, all []process.Info, l layout.Layout) []process.Info {
	versions, err := filepath.EvalSymlinks(l.VersionsDir)
	if err != nil {
		return nil // nothing is installed
	}
	names := append(components.Children(), "containerd-shim")
	return slices.DeleteFunc(slices.Clone(all), func(p process.Info) bool {
		if !slices.Contains(names, p.Name) {
			return true
		}
		details := m.inspect(p.PID)
		// A shim that the user has installed is recognised by the containerd that it serves.
		ours := isBelow(details.executable, versions) || strings.Contains(details.commandLine, "\x00-address\x00"+l.ContainerdSocket+"\x00")
		return !details.inOurMountNamespace || !ours
	})
}

// killLeftovers kills the node's remaining daemons and all their descendants.
func (n *Node) killLeftovers(ctx context.Context) error {
	all, err := n.machine.processes()
	if err != nil {
		return err
	}
	doomed := daemonsAmong(n.machine, all, n.layout)
	for i := 0; i < len(doomed); i++ {
		for _, p := range all {
			if p.Parent == doomed[i].PID && p.PID != os.Getpid() {
				doomed = append(doomed, p)
			}
		}
	}
	// Kill children first, so that their shim is still there to reap them.
	for _, p := range slices.Backward(doomed) {
		limited, cancel := context.WithTimeout(ctx, supervisorGrace)
		err := n.machine.kill(limited, p.ID)
		cancel()
		if err != nil && !errors.Is(err, process.ErrGone) {
			return fmt.Errorf("kill %s, process %d: %w", p.Name, p.PID, err)
		}
	}
	return nil
}
