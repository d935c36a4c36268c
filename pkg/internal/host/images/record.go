package images

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/opencontainers/go-digest"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// containerd does not remember where an image came from, and a pull of the same image even removes its pin. So the node keeps its own
// record of imports.

const recordFormat = 1

type record struct {
	Version int `json:"version"`
	// Archives holds, by path, what each dropped or bundled archive contained at its last import.
	Archives map[string]archiveRecord `json:"archives"`
	// Images has the id of every imported image, by name.
	Images map[string]string `json:"images"`
}

type archiveRecord struct {
	Stamp string `json:"stamp"`
	// Targets has the digest that the archive has for each name.
	Targets map[string]digest.Digest `json:"targets"`
}

// readRecord reads the record. If the file is missing or unusable, it returns an empty record with version 0.
func readRecord(path string) record {
	var r record
	if content, err := os.ReadFile(path); err != nil || json.Unmarshal(content, &r) != nil || r.Version != recordFormat || r.Archives == nil || r.Images == nil {
		return record{Archives: map[string]archiveRecord{}, Images: map[string]string{}}
	}
	return r
}

// updateRecord changes the record under a lock, because `keelson image import` writes the record too. It also adds the images that are
// pinned now.
func (s *Store) updateRecord(ctx context.Context, path string, change func(*record)) error {
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	all, err := s.List(ctx)
	if err != nil {
		return err
	}
	r := readRecord(path)
	before, _ := json.Marshal(r) // strings always marshal
	imported := map[string]string{}
	for _, image := range all {
		if image.Pinned || r.Images[image.Name] == image.ID {
			imported[image.Name] = image.ID
		}
	}
	r.Version, r.Images = recordFormat, imported
	change(&r)
	if content, _ := json.Marshal(r); !bytes.Equal(content, before) {
		return atomicfile.WriteFile(path, content, 0o600)
	}
	return nil
}

// Remember adds the images that have been imported to the record at a path.
func (s *Store) Remember(ctx context.Context, path string) error {
	return s.updateRecord(ctx, path, func(*record) {})
}

// takesName decides whether an archive may point a name at its image, gives. has is the image that the name refers to now, and gave is
// the image that the same archive had for the name before; either may be empty. An archive takes a name from another image only if it
// has a new image for that name. With yields set, it replaces only its own earlier image.
func takesName(has, gave, gives digest.Digest, yields bool) bool {
	switch {
	case has == "", has == gives:
		return true
	case gives == gave:
		return false
	}
	return !yields || has == gave
}
