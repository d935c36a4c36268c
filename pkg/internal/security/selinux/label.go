// Package selinux owns a node's SELinux set-up: its module in the host's policy, the labels of its files, and the layout's two SELinux
// stamp files.
package selinux

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/selinux/go-selinux"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Label gives the node's files these labels. It walks a tree only if the tree's top has a different label, or the stamp does not name
// this policy. With no labels it removes the stamp, because files that are written from now on are unlabelled.
func Label(ctx context.Context, l layout.Layout, policy string, labels []layout.Label) error {
	if len(labels) == 0 {
		return atomicfile.Remove(l.SELinuxLabelStamp)
	}
	if err := equate(policy, l.DataDir); err != nil {
		return err
	}
	// Skip unknown types: a policy without container support lacks the types for pods.
	labels = slices.DeleteFunc(slices.Clone(labels), func(label layout.Label) bool {
		return selinux.SecurityCheckContext(layout.FileContext(label.Type)) != nil
	})
	return label(ctx, l, policy, labels)
}

func label(ctx context.Context, l layout.Layout, policy string, labels []layout.Label) error {
	stamp := fmt.Sprintf("%s %s\n", policy, layout.PolicyRevision)
	stamped, _ := os.ReadFile(l.SELinuxLabelStamp)
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	// A walk skips paths that have their own label. It also skips mounts, which belong to pods or may hang.
	apart := map[string]bool{}
	for _, mount := range mounts {
		apart[mount.Mountpoint] = true
	}
	var present []layout.Label
	for _, label := range labels {
		if label.Path, err = filepath.EvalSymlinks(label.Path); err == nil {
			apart[label.Path], present = true, append(present, label)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, label := range present {
		if string(stamped) == stamp && typeOf(label.Path) == label.Type {
			continue
		} else if err := labelTree(ctx, apart, label.Path, label.Type, !label.Shallow); err != nil {
			return fmt.Errorf("give %s the SELinux type %s: %w", label.Path, label.Type, err)
		}
	}
	if string(stamped) == stamp {
		return nil
	}
	return atomicfile.WriteFile(l.SELinuxLabelStamp, []byte(stamp), 0o644)
}

// labelTree labels a tree. It labels a directory after its contents, so that an interrupted walk is repeated.
func labelTree(ctx context.Context, apart map[string]bool, path, kind string, deep bool) error {
	var entries []fs.DirEntry
	if deep {
		entries, _ = os.ReadDir(path) // path may be a file
	}
	for _, entry := range entries {
		inner := filepath.Join(path, entry.Name())
		if apart[inner] || typeOf(inner) == layout.PodFileType {
			continue
		} else if err := errors.Join(ctx.Err(), labelTree(ctx, apart, inner, kind, entry.IsDir())); err != nil {
			return err
		}
	}
	err := selinux.LsetFileLabel(path, layout.FileContext(kind))
	// A file may be deleted meanwhile. A read-only file, or a file on a mount with a single label, stays as its owner set it up.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	return err
}

func typeOf(path string) string {
	label, _ := selinux.LfileLabel(path)
	if fields := strings.Split(label, ":"); len(fields) > 2 {
		return fields[2]
	}
	return ""
}
