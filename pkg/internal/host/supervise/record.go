package supervise

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

const (
	recordFormat   = 1
	markerVariable = "_KEELSON_LAUNCH"
)

// record lets a later supervisor, perhaps of a later version, find a child.
type record struct {
	Version int        `json:"version"`
	Spec    Spec       `json:"spec"`
	Marker  string     `json:"marker"`
	Process process.ID `json:"process"`
}

// RecordPath returns the path of a child's record, which is written when the child starts.
func RecordPath(dir, name string) string { return filepath.Join(dir, name+".json") }

func (r record) write(dir string) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(RecordPath(dir, r.Spec.Name), content, 0o600)
}

func readRecords(dir string) ([]record, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []record
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // Children reads without the lock, while a child may be stopped
		} else if err != nil {
			return nil, err
		}
		var r record
		// A later format may not parse into these types, and its child may still be running, so it is not skipped.
		if json.Unmarshal(content, &r) != nil && r.Version <= recordFormat {
			continue // the record names no process, so nothing can safely be adopted
		}
		if r.Version != recordFormat {
			return nil, fmt.Errorf("%s has format %d, and this build reads format %d; run `keelson stop` with the build that started the node",
				path, r.Version, recordFormat)
		}
		if r.Process.PID == 0 {
			r.Process = findByMarker(r)
		}
		records = append(records, r)
	}
	return records, nil
}

// Recorded is a child as its record describes it.
type Recorded struct {
	Spec Spec
	PID  int // 0 if it is no longer running
}

// Children reads the records in dir, by name. It needs no lock and changes nothing.
func Children(dir string) (map[string]Recorded, error) {
	records, err := readRecords(dir)
	children := map[string]Recorded{}
	for _, r := range records {
		child := Recorded{Spec: r.Spec}
		if now, err := process.Identify(r.Process.PID); err == nil && now == r.Process {
			child.PID = now.PID
		}
		children[r.Spec.Name] = child
	}
	return children, err
}
