package teardown

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

// Daemons lists the processes that run one of the node's installed daemons or shims, whether or not it has a record of them.
func Daemons(l layout.Layout) ([]process.Info, error) {
	all, err := process.List()
	return daemonsAmong(all, l), err
}

func daemonsAmong(all []process.Info, l layout.Layout) []process.Info {
	versions, err := filepath.EvalSymlinks(l.VersionsDir)
	if err != nil {
		return nil // nothing is installed
	}
	ownMounts, _ := os.Readlink("/proc/self/ns/mnt")
	names := append(render.Children(), "containerd-shim")
	return slices.DeleteFunc(slices.Clone(all), func(p process.Info) bool {
		if !slices.Contains(names, p.Name) {
			return true
		}
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.PID))
		// A node in a sandbox or container on this host has the same paths, in a mount namespace of its own.
		mounts, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", p.PID))
		// A shim of the user's is known by the containerd that it serves.
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
		ours := strings.HasPrefix(program, versions+"/") || strings.Contains(string(args), "\x00-address\x00"+l.ContainerdSocket+"\x00")
		return mounts != ownMounts || !ours
	})
}

// killLeftovers kills whatever is left of the node's daemons, with all below them.
func (n *Node) killLeftovers(ctx context.Context) error {
	all, err := process.List()
	if err != nil {
		return err
	}
	doomed := daemonsAmong(all, n.layout)
	for i := 0; i < len(doomed); i++ {
		for _, p := range all {
			if p.Parent == doomed[i].PID && p.PID != os.Getpid() {
				doomed = append(doomed, p)
			}
		}
	}
	// Children first, so that their shim is still there to collect them.
	for _, p := range slices.Backward(doomed) {
		limited, cancel := context.WithTimeout(ctx, supervisorGrace)
		err := signalAndWait(limited, p.ID, 0)
		cancel()
		if err != nil && !errors.Is(err, process.ErrGone) {
			return fmt.Errorf("kill %s, process %d: %w", p.Name, p.PID, err)
		}
	}
	return nil
}
