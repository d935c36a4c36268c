package disk

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// User is something that takes room on a disk.
type User struct {
	Name string
	Size int64
}

// Largest measures the node's files on the disk that holds dir, and returns the largest users first. It leaves out whatever it has not
// measured when ctx ends.
func Largest(ctx context.Context, l layout.Layout, dir string) (users []User) {
	var disk unix.Stat_t
	if unix.Stat(dir, &disk) != nil {
		return nil
	}
	// Measure volumes first, because they are the most likely to have filled the disk.
	for _, parent := range []string{l.VolumesDir, filepath.Join(l.KubeletDir, "pods"), l.PodLogDir, l.DataDir, filepath.Dir(l.LogDir)} {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			path := filepath.Join(parent, entry.Name())
			if path == l.VolumesDir || path == l.PodLogDir {
				continue
			} else if size := sizeOn(ctx, disk.Dev, path); size > 0 {
				users = append(users, User{describe(l, parent, entry.Name()), size})
			}
		}
	}
	slices.SortStableFunc(users, func(a, b User) int { return cmp.Compare(b.Size, a.Size) })
	return users
}

func describe(l layout.Layout, parent, name string) string {
	path := filepath.Join(parent, name)
	// A volume's directory is named VOLUME_NAMESPACE_CLAIM. A pod's log directory is named NAMESPACE_POD_UID.
	switch parts := strings.Split(name, "_"); {
	case parent == l.VolumesDir && len(parts) == 3:
		return fmt.Sprintf("the claim %s/%s (%s)", parts[1], parts[2], path)
	case parent == l.PodLogDir && len(parts) == 3:
		return fmt.Sprintf("the logs of the pod %s/%s", parts[0], parts[1])
	case parent == filepath.Join(l.KubeletDir, "pods"):
		if logs, _ := filepath.Glob(filepath.Join(l.PodLogDir, "*_*_"+name)); len(logs) == 1 {
			parts = strings.Split(filepath.Base(logs[0]), "_")
			return fmt.Sprintf("the emptyDir of the pod %s/%s", parts[0], parts[1])
		}
	case path == l.ContainerdRoot:
		return "images and containers (" + path + ")"
	}
	return path
}

// sizeOn counts the blocks below a path that are on one device.
func sizeOn(ctx context.Context, device uint64, root string) (size int64) {
	// Skip mount points: a mount from a dead file server would hang the walk.
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return nil // the file was deleted meanwhile
		case entry.IsDir() && slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == path && path != root }):
			return fs.SkipDir
		case unix.Lstat(path, &stat) != nil:
		case stat.Dev == device:
			size += stat.Blocks * 512
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	return size
}

// Describe says how full a disk is, and names its largest users.
func Describe(dir string, found facts.Disk, users []User) string {
	const named = 3
	var parts []string
	rest := int64(found.Size - found.Free)
	for i, user := range users {
		if rest -= user.Size; i < named {
			parts = append(parts, fmt.Sprintf("%s, %d MiB", user.Name, user.Size>>20))
		}
	}
	if len(users) == 0 || rest > users[min(named, len(users))-1].Size {
		parts = append(parts, fmt.Sprintf("files outside the node's directories, %d MiB", max(rest, 0)>>20))
	}
	return fmt.Sprintf("the disk of %s has %d of %d MiB free; its largest users: %s", dir, found.Free>>20, found.Size>>20, strings.Join(parts, "; "))
}
