package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
)

const (
	// archiveLabel, with a digest of a file's name, size and time appended, marks the images of a file
	// that was imported whole. A restart then skips the file.
	archiveLabel = "keelson.dev/archive-"
	retryAfter   = time.Minute
)

// Dropped imports the archives that are put into a directory.
type Dropped struct {
	Store *Store
	Dir   string
	Logf  func(format string, args ...any)

	syncing sync.Mutex
	mu      sync.Mutex
	seen    map[string]outcome // by path
}

type outcome struct {
	stamp string
	at    time.Time
	err   error
}

// Sync imports each archive that is new or has changed. One bad file holds up no other.
func (d *Dropped) Sync(ctx context.Context) error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	entries, err := os.ReadDir(d.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	seen := map[string]outcome{}
	for _, entry := range entries {
		path := filepath.Join(d.Dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %d", entry.Name(), info.Size(), info.ModTime().UnixNano()))
		stamp := hex.EncodeToString(sum[:12])
		last := d.seen[path]
		if last.stamp != stamp || last.err != nil && time.Since(last.at) > retryAfter {
			last = outcome{stamp: stamp, err: d.importFile(ctx, path, stamp), at: time.Now()}
			if last.err != nil && (ctx.Err() != nil || !d.serving(ctx)) {
				return last.err // no fault of the file's
			}
		}
		seen[path] = last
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

func (d *Dropped) importFile(ctx context.Context, path, stamp string) error {
	ctx = namespaces.WithNamespace(ctx, Namespace)
	label, service := archiveLabel+stamp, d.Store.client.ImageService()
	// Each image's label holds their number, so that a cut between two labels, or a removed image, shows.
	if have, err := service.List(ctx, fmt.Sprintf("labels.%q", label)); err != nil {
		return err
	} else if len(have) > 0 && have[0].Labels[label] == fmt.Sprint(len(have)) {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	names, err := d.Store.Import(ctx, path, file)
	if err != nil {
		return err
	}
	for _, name := range names {
		marked := images.Image{Name: name, Labels: map[string]string{label: fmt.Sprint(len(names))}}
		if _, err := service.Update(ctx, marked, "labels."+label); err != nil {
			return err
		}
	}
	d.Logf("imported %s from %s", strings.Join(names, ", "), path)
	return nil
}

// Failures says why each file that could not be imported could not.
func (d *Dropped) Failures() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var failures []string
	for path, last := range d.seen {
		if last.err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", path, last.err))
		}
	}
	slices.Sort(failures)
	return failures
}
