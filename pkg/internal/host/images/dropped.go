package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/go-digest"

	"keelson.dev/keelson/pkg/internal/platform/payload"
)

const retryAfter = time.Minute

// Dropped imports the image archives that are put into a directory, and those that are bundled into the binary.
type Dropped struct {
	Store *Store
	Dir   string
	// Record is the path of the file that lists what has been imported.
	Record string
	Bundle *payload.File
	Log    *slog.Logger

	syncing sync.Mutex
	mu      sync.Mutex
	seen    map[string]outcome // by path and stamp
}

// source is an image archive. Its stamp changes whenever the archive changes.
type source struct {
	path, stamp string
	open        func() (io.ReadCloser, error)
	// modified is zero for a bundled archive. A bundled archive never takes a name from a user's image.
	modified time.Time
}

type outcome struct {
	path string
	at   time.Time
	err  error
}

// bundled starts the path of an archive that is in the binary. It is part of a key in the stored record.
const bundled = "the keelson file/"

// Sync imports each archive that is new or has changed. A bad archive does not block the others.
func (d *Dropped) Sync(ctx context.Context) error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	entries, err := os.ReadDir(d.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var archives []source
	for _, entry := range d.Bundle.Images() {
		archives = append(archives, source{bundled + entry.Name, entry.SHA256[:24], func() (io.ReadCloser, error) { return d.unpack(entry), nil }, time.Time{}})
	}
	for _, entry := range entries {
		path := filepath.Join(d.Dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %d", entry.Name(), info.Size(), info.ModTime().UnixNano()))
		archives = append(archives, source{path, hex.EncodeToString(sum[:12]), func() (io.ReadCloser, error) { return os.Open(path) }, info.ModTime()})
	}
	// Import the oldest first, so that the newer archive wins when two archives use the same image name.
	slices.SortStableFunc(archives, func(a, b source) int { return a.modified.Compare(b.modified) })
	unrecorded := false
	if d.seen == nil {
		// Archives that may have been imported before never take a name that is in use. Among those the first wins, so the newest goes
		// first.
		known := readRecord(d.Record)
		unrecorded = known.Version == 0
		isNew := func(s source) bool { return !unrecorded && known.Archives[s.path].Stamp != s.stamp }
		old := slices.DeleteFunc(slices.Clone(archives), isNew)
		slices.Reverse(old)
		archives = slices.Concat(old, slices.DeleteFunc(archives, func(s source) bool { return !isNew(s) }))
	}
	seen := map[string]outcome{}
	for _, archive := range archives {
		id := archive.path + archive.stamp
		last, tried := d.seen[id]
		if !tried || last.err != nil && time.Since(last.at) > retryAfter {
			last = outcome{path: archive.path, err: d.importArchive(ctx, archive, unrecorded), at: time.Now()}
			if last.err != nil && (ctx.Err() != nil || !d.serving(ctx)) {
				return last.err // not the archive's fault
			}
		}
		seen[id] = last
	}
	if unrecorded {
		if err := d.Store.Remember(ctx, d.Record); err != nil {
			d.Log.Warn(err.Error())
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seen = seen
	return nil
}

func (d *Dropped) serving(ctx context.Context) bool {
	_, err := d.Store.List(ctx)
	return err == nil
}

// unpack streams a bundled archive. Closing it ends the unpacking.
func (d *Dropped) unpack(entry payload.Entry) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(d.Bundle.Unpack(entry, writer)) }()
	return reader
}

// importArchive imports an archive only if the archive is new or one of its images is gone, so that a restart never changes which
// image a name refers to.
func (d *Dropped) importArchive(ctx context.Context, archive source, yields bool) error {
	ctx = namespaces.WithNamespace(ctx, Namespace)
	all, err := d.Store.client.ImageService().List(ctx)
	if err != nil {
		return err
	}
	has := map[string]images.Image{}
	for _, image := range all {
		has[image.Name] = image
	}
	before := readRecord(d.Record).Archives[archive.path]
	if before.Stamp == archive.stamp && !slices.ContainsFunc(slices.Collect(maps.Keys(before.Targets)), func(name string) bool { return has[name].Name == "" }) {
		return nil
	}
	file, err := archive.open()
	if err != nil {
		return err
	}
	defer file.Close()
	now := archiveRecord{archive.stamp, map[string]digest.Digest{}}
	names, err := d.Store.importSome(ctx, archive.path, file, func(name string, target digest.Digest) bool {
		now.Targets[name] = target
		return takesName(has[name].Target.Digest, before.Targets[name], target, yields || archive.modified.IsZero())
	})
	if err != nil {
		return err
	} else if len(names) > 0 {
		d.Log.Info(fmt.Sprintf("imported %s from %s", strings.Join(names, ", "), strings.Replace(archive.path, bundled, "the bundled ", 1)))
	}
	return d.Store.updateRecord(ctx, d.Record, func(r *record) { r.Archives[archive.path] = now })
}

// Failures returns one message for each archive that could not be imported.
func (d *Dropped) Failures() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var failures []string
	for _, last := range d.seen {
		if last.err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", last.path, last.err))
		}
	}
	slices.Sort(failures)
	return failures
}
