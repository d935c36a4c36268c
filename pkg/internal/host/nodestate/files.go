package nodestate

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"

	kubejson "sigs.k8s.io/json"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

func encode(value any) ([]byte, error) {
	content, err := json.MarshalIndent(value, "", "  ")
	return append(content, '\n'), err
}

// saveJSON writes a file, unless it holds the value already.
func saveJSON(value any, path string) error {
	content, err := encode(value)
	if err != nil {
		return err
	}
	return saveFiles(content, 0o644, path)
}

// saveFiles writes, in order, each file that does not have the content already.
func saveFiles(content []byte, mode fs.FileMode, paths ...string) error {
	for _, path := range paths {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
			continue
		}
		if err := atomicfile.WriteFile(path, content, mode); err != nil {
			return err
		}
	}
	return nil
}

const noteFormat = 1

// note is a file in which a node remembers something that it can do without.
type note[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// LoadNote reads such a file. If that is missing, damaged or of another format, found is false.
func LoadNote[T any](path string) (value T, found bool) {
	const maxSize = 16 << 20
	var stored note[T]
	content, err := readlimit.File(path, maxSize)
	if err != nil || kubejson.UnmarshalCaseSensitivePreserveInts(content, &stored) != nil || stored.Version != noteFormat {
		return value, false
	}
	return stored.Value, true
}

// SaveNote writes such a file, which only root can read.
func SaveNote[T any](path string, value T) error {
	content, err := encode(note[T]{noteFormat, value})
	if err != nil {
		return err
	}
	return saveFiles(content, 0o600, path)
}
