// Package localfile writes files on the computer that runs the fleet's tool. Unlike atomicfile, it builds for Windows too.
package localfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Replace writes a file that only its owner can read. If write fails, the file at path stays as it was.
func Replace(path string, write func(io.Writer) error) error {
	partial, err := os.CreateTemp(filepath.Dir(path), ".keelson-partial-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial.Name()) }() // it is gone after the rename
	if err = write(partial); err == nil {
		err = partial.Sync()
	}
	if err := errors.Join(err, partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), path)
}
