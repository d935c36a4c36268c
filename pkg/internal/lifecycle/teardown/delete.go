package teardown

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// unmountPatience is how long a file system whose server is gone may hold up a round of unmounting.
const unmountPatience = 15 * time.Second

// delete deletes trees of the node's own.
func (n *Node) delete(paths ...string) error {
	for _, path := range paths {
		n.mentionLink(path)
		if err := remove(path); err != nil {
			return fmt.Errorf("delete %s: %w", path, err)
		}
	}
	return nil
}

// purge deletes trees of the operator's. A mount in one is theirs too, so such a tree is not touched.
func (n *Node) purge(paths ...string) error {
	for _, path := range paths {
		// Not the last part, which may be a mount that does not answer.
		parent, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			continue
		}
		path = filepath.Join(parent, filepath.Base(path))
		if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path)); err != nil {
			return err
		} else if len(mounts) > 0 {
			n.logf("%s is kept, because %s is a mount", path, mounts[0].Mountpoint)
			continue
		}
		n.mentionLink(path)
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) mentionLink(path string) {
	if target, err := os.Readlink(path); err == nil {
		n.logf("%s is a link; what it leads to, %s, is kept", path, target)
	}
}

// remove deletes a tree without reaching into anything that is mounted in it or linked from it. If the
// tree is itself a mount, the operator has placed it there: it is emptied and stays.
func remove(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	dir, err := filepath.EvalSymlinks(path)
	if err != nil {
		return os.Remove(path) // a link to nothing
	}
	if err := unmountBelow(dir); err != nil {
		return err
	}
	if !info.IsDir() {
		return os.Remove(path)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	if err := os.Remove(dir); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// unmountBelow returns nil only when nothing is mounted below dir any more.
func unmountBelow(dir string) error {
	return unmount(func(point string) bool { return strings.HasPrefix(point, dir+"/") })
}

// unmount returns nil only when there is no such mount any more.
func unmount(doomed func(point string) bool) error {
	for before := -1; ; {
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
			return !doomed(m.Mountpoint), false
		})
		if err != nil || len(mounts) == 0 {
			return err
		}
		if len(mounts) == before {
			return fmt.Errorf("cannot unmount %s; unmount it or reboot, and run this again", mounts[0].Mountpoint)
		}
		before = len(mounts)
		var points []string
		for _, mount := range mounts {
			// One takes those below it along, with no path to look up through it.
			if !slices.ContainsFunc(mounts, func(above *mountinfo.Info) bool { return strings.HasPrefix(mount.Mountpoint, above.Mountpoint+"/") }) {
				points = append(points, mount.Mountpoint)
			}
		}
		detach(slices.Compact(slices.Sorted(slices.Values(points))))
	}
}

// detach does not wait for ever. The kernel takes a mount off its table first, and may then block on its server
// in a way that only the end of this process interrupts.
func detach(points []string) {
	var calls sync.WaitGroup
	for _, point := range points {
		calls.Go(func() {
			// Cut off first, or unmounting a pod's view of a host directory would unmount what the host has in it.
			_ = unix.Mount("", point, "", unix.MS_SLAVE|unix.MS_REC, "")
			_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		})
	}
	done := make(chan struct{})
	go func() { calls.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(unmountPatience):
	}
}
