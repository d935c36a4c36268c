package nodestate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Work calls do with an empty, private directory beside the node's data. Only one snapshot, restore or download uses the directory at
// a time.
func Work(ctx context.Context, l layout.Layout, do func(dir string) error) error {
	if err := os.MkdirAll(l.RunDir, 0o711); err != nil {
		return err
	}
	lock := flock.New(l.WorkLock)
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return fmt.Errorf("wait for a snapshot, restore or upgrade that is under way: %w", err)
	}
	defer lock.Close()
	if err := errors.Join(os.RemoveAll(l.WorkDir), atomicfile.MkdirAll(l.WorkDir, 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(l.WorkDir) }() // if this fails, the next Work clears it
	return do(l.WorkDir)
}

const asidePrefix = "set-aside-"

// SetAside moves a directory's entries, except those named in but, into a new subdirectory. It returns the subdirectory, or "" if
// there was nothing to move. It does not rename dir itself, because dir may be a mount point.
func SetAside(dir string, but ...string) (string, error) {
	entries, err := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return slices.Contains(but, e.Name()) || e.Name() == "lost+found" || strings.HasPrefix(e.Name(), asidePrefix)
	})
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return "", nil
	} else if err != nil {
		return "", err
	}
	aside, err := os.MkdirTemp(dir, asidePrefix+time.Now().UTC().Format("20060102T150405Z-"))
	for _, entry := range entries {
		if err == nil {
			err = atomicfile.Rename(filepath.Join(dir, entry.Name()), filepath.Join(aside, entry.Name()))
		}
	}
	return aside, cmp.Or(err, atomicfile.SyncDir(dir))
}
