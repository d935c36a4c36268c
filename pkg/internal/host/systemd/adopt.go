package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// At a host shutdown, Unit stops the node in order. The code in this file keeps systemd from stopping parts of the node first.

// The kubelet asks for slices without default dependencies, but systemd has already added those dependencies when it reads the
// request. A shutdown then stops every slice at once, and the pods lose their hooks, their order and their grace period. systemd reads
// a drop-in early enough to prevent that.
const sliceDropIn = "# Written by Keelson, which ends the pods itself at a shutdown.\n[Unit]\nDefaultDependencies=no\n"

func sliceDropIns() []string {
	return []string{"/run/systemd/system/kubepods.slice.d/keelson.conf", "/run/systemd/system/kubepods-.slice.d/keelson.conf"}
}

// SparePods keeps systemd from stopping the pods' slices at a shutdown. The effect lasts until the next boot.
func (s Systemd) SparePods(ctx context.Context) error {
	for _, path := range sliceDropIns() {
		if err := atomicfile.WriteFile(path, []byte(sliceDropIn), 0o644); err != nil {
			return err
		}
	}
	property, err := s.conn.GetUnitPropertyContext(ctx, "shutdown.target", "ConflictedBy")
	if err != nil {
		return fmt.Errorf("ask systemd what a shutdown stops: %w", err)
	}
	// Slices that are older than the drop-ins lose their dependencies only by a reload.
	if stopped, _ := property.Value.Value().([]string); slices.ContainsFunc(stopped, func(unit string) bool { return strings.HasPrefix(unit, "kubepods") }) {
		return s.conn.ReloadContext(ctx)
	}
	return nil
}

func removeSliceDropIns() error {
	for _, path := range sliceDropIns() {
		if err := atomicfile.Remove(path); err != nil {
			return err
		}
		_ = os.Remove(filepath.Dir(path)) // it may hold the user's files too
	}
	return nil
}

// Adopt moves processes into Unit. The processes of a node that was started by hand belong to a login session, and would end with that
// session.
func (s Systemd) Adopt(ctx context.Context, pids []int) (err error) {
	for _, pid := range pids {
		isOutside := func() bool {
			groups, gone := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
			return gone == nil && !strings.Contains(string(groups), "/"+Unit)
		}
		if !isOutside() {
			continue
		}
		if failure := s.conn.AttachProcessesToUnit(ctx, Unit, "/", []uint32{uint32(pid)}); failure != nil && isOutside() {
			err = errors.Join(err, fmt.Errorf("move process %d into %s: %w", pid, Unit, failure))
		}
	}
	return err
}
