package teardown

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// delete deletes trees that the node owns. It unmounts whatever is mounted inside them.
func (n *Node) delete(paths ...string) error {
	for _, path := range paths {
		n.mentionLink(path)
		if err := n.remove(path); err != nil {
			return fmt.Errorf("delete %s: %w", path, err)
		}
	}
	return nil
}

// purge deletes trees that the operator owns. A mount in such a tree is the operator's too, so a tree with a mount is kept whole.
func (n *Node) purge(paths ...string) error {
	for _, path := range paths {
		// Resolve only the parent. The path itself may be a mount that does not answer.
		parent, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			continue
		}
		path = filepath.Join(parent, filepath.Base(path))
		if mounts, err := n.mountsWhere(func(point string) bool { return point == path || isBelow(point, path) }); err != nil {
			return err
		} else if len(mounts) > 0 {
			n.log.Info(fmt.Sprintf("%s is kept, because %s is a mount", path, mounts[0]))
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
		n.log.Info(fmt.Sprintf("%s is a link; what it leads to, %s, is kept", path, target))
	}
}

// remove deletes a tree, but nothing that is mounted in it or linked from it. If the tree is itself a mount, the operator has
// put it there, so it is emptied and stays mounted.
func (n *Node) remove(path string) error {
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
	if err := n.unmountBelow(dir); err != nil {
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

// unmountBelow unmounts everything below dir. It returns nil only if no such mount is left.
func (n *Node) unmountBelow(dir string) error {
	return n.unmount(func(point string) bool { return isBelow(point, dir) })
}

// unmount unmounts the mount points that doomed selects. It returns nil only if none of them is left.
func (n *Node) unmount(doomed func(point string) bool) error {
	for before := -1; ; {
		mounts, err := n.mountsWhere(doomed)
		if err != nil || len(mounts) == 0 {
			return err
		}
		if len(mounts) == before {
			return fmt.Errorf("cannot unmount %s; unmount it or reboot, and run this again", mounts[0])
		}
		before = len(mounts)
		var points []string
		for _, mount := range mounts {
			// Detach only the topmost mounts. Each takes those below it along, so no path is looked up through a dead mount.
			if !slices.ContainsFunc(mounts, func(other string) bool { return isBelow(mount, other) }) {
				points = append(points, mount)
			}
		}
		n.machine.detach(slices.Compact(slices.Sorted(slices.Values(points))))
	}
}

func (n *Node) mountsWhere(matches func(point string) bool) ([]string, error) {
	points, err := n.machine.mountPoints()
	return slices.DeleteFunc(points, func(point string) bool { return !matches(point) }), err
}

func isBelow(path, dir string) bool { return strings.HasPrefix(path, dir+"/") }
