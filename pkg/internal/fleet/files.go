package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"keelson.dev/keelson/pkg/internal/fleet/spec"
)

const maxUploads = 1000

// localFiles reads each file of this side once, however many hosts get it.
type localFiles struct{ sums sync.Map }

func (l *localFiles) checksum(path string) (string, error) {
	once, _ := l.sums.LoadOrStore(path, sync.OnceValues(func() (string, error) {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return "", fmt.Errorf("%s is not a regular file", path)
		}
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		return fmt.Sprintf("%x", sum.Sum(nil)), err
	}))
	return once.(func() (string, error))()
}

// upload is one file for a host.
type upload struct {
	spec.Upload
	checksum string
}

// readSources finds what is wrong on this side before any host is asked.
func (f *Fleet) readSources(context.Context) error {
	for _, path := range []string{f.RestoreFrom, f.RecoveryKeyFile} {
		if _, err := f.sources.checksum(path); err != nil && path != "" {
			return f.task(nil, "read the backup").fail(faultf("give a file of `keelson fleet backup` as --restore-from, and its key as --recovery-key-file", "%v", err))
		}
	}
	for _, h := range f.hosts {
		for _, given := range h.Files {
			if !isKept(h) {
				break
			} else if err := f.addUploads(h, given); err != nil {
				return f.task(h, "read its files").fail(faultf("correct source, which starts at the description's directory", "%s: %v", given.At, err))
			}
		}
	}
	return nil
}

func (f *Fleet) addUploads(h *host, given spec.Upload) error {
	add := func(file upload) (err error) {
		if file.checksum = digest([]byte(file.Content)); file.Source != "" {
			file.checksum, err = f.sources.checksum(file.Source)
		}
		if info, err := os.Stat(file.Source); err == nil && file.Mode == "" {
			// Whatever the umask on this side, only its owner may change a file on a host.
			file.Mode = strconv.FormatUint(uint64(info.Mode().Perm()&^0o022), 8)
		}
		h.uploads = append(slices.DeleteFunc(h.uploads, func(other upload) bool { return other.Target == file.Target }), file)
		if len(h.uploads) > maxUploads {
			return fmt.Errorf("a host takes at most %d files", maxUploads)
		}
		return err
	}
	if info, err := os.Stat(given.Source); err != nil || !info.IsDir() {
		return add(upload{Upload: given})
	}
	return fs.WalkDir(os.DirFS(given.Source), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file := upload{Upload: given}
		file.Source, file.Target = filepath.Join(given.Source, filepath.FromSlash(name)), path.Join(given.Target, name)
		return add(file)
	})
}

// differs says how the host's file does, if it does. Its content is never shown, since it may be a secret.
func (u upload) differs(h *host) string {
	has := strings.Fields(h.found[u.Target])
	user, group, _ := strings.Cut(u.Owner, ":")
	switch {
	case len(has) != 6:
		return "new"
	case has[0] != u.checksum:
		return fmt.Sprintf("content %.12s -> %.12s", has[0], u.checksum)
	case has[1] != u.Mode:
		return fmt.Sprintf("mode %s -> %s", has[1], u.Mode)
	case user != has[2] && user != has[4] || group != "" && group != has[3] && group != has[5]:
		return fmt.Sprintf("owner %s:%s -> %s", has[2], has[3], u.Owner)
	}
	return ""
}

func (h *host) changedUploads() []upload {
	return slices.DeleteFunc(slices.Clone(h.uploads), func(u upload) bool { return u.differs(h) == "" })
}

func (u upload) isForSystemd() bool { return strings.Contains(u.Target, "/systemd/system/") }

func (f *Fleet) sendFiles(ctx context.Context) error {
	return f.each(f.where(isOwed), func(h *host) error {
		for _, file := range h.changedUploads() {
			t := f.task(h, "upload "+file.Target)
			t.Message = file.differs(h)
			if err := t.change(func(*task) error {
				put := f.order(h, "put", file.Target, file.Mode, file.Owner, file.checksum)
				if file.Source == "" {
					return put.from(strings.NewReader(file.Content)).run(ctx)
				}
				return put.fromFile(ctx, file.Source)
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c call) fromFile(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(c.from(file).run(ctx), file.Close())
}

// reloadUnits comes before any node starts, so that a drop-in for its unit counts.
func (f *Fleet) reloadUnits(ctx context.Context) error {
	return f.each(f.where(isOwed, func(h *host) bool {
		return h.notes.Units || slices.ContainsFunc(h.changedUploads(), upload.isForSystemd)
	}), func(h *host) error {
		return f.task(h, "reload systemd").change(func(*task) error {
			if err := f.order(h, "reload_units").run(ctx); err != nil {
				return err
			}
			return f.note(ctx, h, func(n *notes) { n.Units = false })
		})
	})
}
