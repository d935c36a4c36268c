// Package atomicfile changes files so that a power cut at any moment leaves either the old state or the new state. Once a call has
// returned, the new state is durable.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

// WriteFile replaces the file at path with content.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	return Write(path, mode, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
}

// Write replaces the file at path with what fill writes. If fill fails, the old file stays.
func Write(path string, mode fs.FileMode, fill func(*os.File) error) error {
	if err := write(path, mode, fill); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func write(path string, mode fs.FileMode, fill func(*os.File) error) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	removeLeftovers(path)
	// Keep the file private until fill has had the chance to set its owner.
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if err := fill(pending.File); err != nil {
		return err
	}
	if err := pending.Chmod(mode); err != nil {
		return err
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(dir)
}

// removeLeftovers deletes the temporary files of earlier, interrupted writes to path.
func removeLeftovers(path string) {
	// renameio appends a random int64. The minimum length spares a user's files, such as ".config1" or a name that ends in a date and
	// time.
	const shortestSuffix, longestSuffix = 15, 19
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		suffix, ok := strings.CutPrefix(entry.Name(), "."+filepath.Base(path))
		if ok && entry.Type().IsRegular() && len(suffix) >= shortestSuffix && len(suffix) <= longestSuffix &&
			strings.Trim(suffix, "0123456789") == "" {
			_ = os.Remove(filepath.Join(filepath.Dir(path), entry.Name()))
		}
	}
}

// Symlink atomically makes path a link to target, unless path already is that link.
func Symlink(target, path string) error {
	if now, err := os.Readlink(path); err == nil && now == target {
		return nil
	}
	if err := MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return fmt.Errorf("link %s to %s: %w", path, target, err)
	}
	return SyncDir(filepath.Dir(path))
}

// MkdirAll creates a directory with exactly this mode, and its parents with 0755. An existing directory is left unchanged.
func MkdirAll(dir string, mode fs.FileMode) error {
	dir = filepath.Clean(dir)
	if err := checkDir(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	err := os.Mkdir(dir, mode)
	if errors.Is(err, fs.ErrExist) {
		err = checkDir(dir) // created concurrently; keep the creator's mode
	} else if err == nil {
		err = os.Chmod(dir, mode)
	}
	if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}

func checkDir(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	}
	return err
}

// Rename moves a file or directory, and syncs the directories that have changed.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	} else if err := SyncDir(filepath.Dir(to)); err != nil || filepath.Dir(from) == filepath.Dir(to) {
		return err
	}
	return SyncDir(filepath.Dir(from))
}

// Remove deletes a file, link or empty directory that may be absent.
func Remove(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a directory durable.
func SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
