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

// note is the format of a file that holds state that a node can afford to lose.
type note[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// LoadNote reads a file that SaveNote wrote. found is false if the file is missing, damaged or in another format.
func LoadNote[T any](path string) (value T, found bool) {
	const maxSize = 16 << 20
	var stored note[T]
	content, err := readlimit.File(path, maxSize)
	if err != nil || kubejson.UnmarshalCaseSensitivePreserveInts(content, &stored) != nil || stored.Version != noteFormat {
		return value, false
	}
	return stored.Value, true
}

// SaveNote stores a value that the node can afford to lose, in a file that only root can read.
func SaveNote[T any](path string, value T) error {
	content, err := encode(note[T]{noteFormat, value})
	if err != nil {
		return err
	}
	return saveFiles(content, 0o600, path)
}
