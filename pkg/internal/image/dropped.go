package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"

	"keelson.dev/keelson/pkg/internal/payload"
)

const (
	// archiveLabel, with a digest of a file's name, size and time appended, marks the images of a file
	// that was imported whole. A restart then skips the file.
	archiveLabel = "keelson.dev/archive-"
	retryAfter   = time.Minute
)

// Dropped imports the archives that are put into a directory, and those that are bundled into the executable.
type Dropped struct {
	Store  *Store
	Dir    string
	Bundle *payload.File
	Logf   func(format string, args ...any)

	syncing sync.Mutex
	mu      sync.Mutex
	seen    map[string]outcome // by path and stamp
}

// source is an archive. Its stamp changes when it does.
type source struct {
	path, stamp string
	open        func() (io.ReadCloser, error)
}

type outcome struct {
	path string
	at   time.Time
	err  error
}

// Sync imports each archive that is new or has changed. One bad file holds up no other.
func (d *Dropped) Sync(ctx context.Context) error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	entries, err := os.ReadDir(d.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The bundled ones first, so that the user's own win.
	var archives []source
	for _, entry := range d.Bundle.Images() {
		archives = append(archives, source{"the keelson file/" + entry.Name, entry.SHA256[:24], func() (io.ReadCloser, error) { return d.unpack(entry), nil }})
	}
	for _, entry := range entries {
		path := filepath.Join(d.Dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %d", entry.Name(), info.Size(), info.ModTime().UnixNano()))
		archives = append(archives, source{path, hex.EncodeToString(sum[:12]), func() (io.ReadCloser, error) { return os.Open(path) }})
	}
	seen := map[string]outcome{}
	for _, archive := range archives {
		id := archive.path + archive.stamp
		last, tried := d.seen[id]
		if !tried || last.err != nil && time.Since(last.at) > retryAfter {
			last = outcome{path: archive.path, err: d.importArchive(ctx, archive), at: time.Now()}
			if last.err != nil && (ctx.Err() != nil || !d.serving(ctx)) {
				return last.err // no fault of the file's
			}
		}
		seen[id] = last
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

func (d *Dropped) importArchive(ctx context.Context, archive source) error {
	ctx = namespaces.WithNamespace(ctx, Namespace)
	label, service := archiveLabel+archive.stamp, d.Store.client.ImageService()
	// Each image's label holds their number, so that a cut between two labels, or a removed image, shows.
	if have, err := service.List(ctx, fmt.Sprintf("labels.%q", label)); err != nil {
		return err
	} else if len(have) > 0 && have[0].Labels[label] == fmt.Sprint(len(have)) {
		return nil
	}
	file, err := archive.open()
	if err != nil {
		return err
	}
	defer file.Close()
	names, err := d.Store.Import(ctx, archive.path, file)
	if err != nil {
		return err
	}
	for _, name := range names {
		marked := images.Image{Name: name, Labels: map[string]string{label: fmt.Sprint(len(names))}}
		if _, err := service.Update(ctx, marked, "labels."+label); err != nil {
			return err
		}
	}
	d.Logf("imported %s from %s", strings.Join(names, ", "), archive.path)
	return nil
}

// Failures says why each file that could not be imported could not.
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
