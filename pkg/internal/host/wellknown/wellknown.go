// Package wellknown gives add-ons the paths at which they expect a container runtime: containerd's and NRI's sockets, and the CNI
// plugins. It leaves alone whatever another runtime on the host has there.
package wellknown

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// sockets maps each of the node's sockets to its usual path.
func sockets(l layout.Layout) map[string]string {
	return map[string]string{l.ContainerdSocket: l.UsualContainerdSocket, l.NRISocket: l.UsualNRISocket}
}

// LinkSockets makes the node's sockets answer at their usual paths too. It must run again after containerd has restarted.
//
// They are hard links, because a symbolic link leads nowhere in a pod that mounts only its directory. If the host gets a containerd
// of its own, that one replaces the links, and the node's own sockets are not affected.
func LinkSockets(ctx context.Context, l layout.Layout) error {
	if facts.HasOtherContainerd() {
		return unlink(l, isSame)
	}
	var errs []error
	for own, usual := range sockets(l) {
		if !exists(own) || isSame(own, usual) || exists(usual) && !isDead(ctx, usual) {
			continue
		}
		err := os.MkdirAll(filepath.Dir(usual), 0o711)
		if err == nil {
			err = atomicfile.Remove(usual)
		}
		if err == nil {
			err = os.Link(own, usual)
		}
		// A hard link cannot lead to another file system.
		if !errors.Is(err, syscall.EXDEV) && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// UnlinkSockets removes the links of a node whose containerd has stopped.
func UnlinkSockets(ctx context.Context, l layout.Layout) error {
	other := facts.HasOtherContainerd()
	return unlink(l, func(own, usual string) bool { return isSame(own, usual) || !other && isDead(ctx, usual) })
}

func unlink(l layout.Layout, isOurs func(own, usual string) bool) (err error) {
	for own, usual := range sockets(l) {
		if isOurs(own, usual) {
			err = errors.Join(err, atomicfile.Remove(usual))
		}
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isSame(a, b string) bool {
	first, errFirst := os.Lstat(a)
	second, errSecond := os.Lstat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// isDead reports whether a path is a socket on which nothing listens.
func isDead(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// CopyPlugins puts the node's CNI plugins beside Multus, which looks for them only there. They are copies, because an installer
// would write through a link into the node's own programs. A plugin that is there already stays.
func CopyPlugins(l layout.Layout) error {
	if !exists(filepath.Join(l.UsualCNIBinDir, "multus")) && !exists(filepath.Join(l.UsualCNIBinDir, "multus-shim")) {
		return nil
	}
	for _, name := range layout.CNIPlugins() {
		if target := filepath.Join(l.UsualCNIBinDir, name); !exists(target) {
			program, err := os.ReadFile(filepath.Join(l.BinDir, name))
			if err != nil {
				return err
			} else if err := atomicfile.WriteFile(target, program, 0o755); err != nil {
				return err
			}
		}
	}
	return nil
}
