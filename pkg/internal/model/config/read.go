package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/readlimit"
	"keelson.dev/keelson/pkg/internal/platform/textfile"
)

// applyFiles applies the main file and then its drop-ins.
func (l *loader) applyFiles(path string, optional bool, apply func(root *node, text []byte, isMain bool)) {
	if !optional || !l.isAbsent(path) {
		l.applyFile(path, func(root *node, text []byte) { apply(root, text, true) })
	}

	dir := path + ".d"
	entries, err := os.ReadDir(dir)
	if err != nil && exists(dir) {
		l.fail(place{Source: dir}, "cannot list the drop-ins: %s", explain(err))
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch ext := filepath.Ext(name); {
		case IsLeftover(entry.Name()):
		case ext == ".yaml", ext == ".yml":
			l.applyFile(name, func(root *node, text []byte) { apply(root, text, false) })
		case !entry.IsDir():
			l.warn(place{Source: name}, "not read; a drop-in's name must end in .yaml or .yml")
		}
	}
}

// isAbsent reports whether an optional file is missing. A dangling symlink does not count as missing: it is a fault.
func (l *loader) isAbsent(path string) bool {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return false
	} else if twin := strings.TrimSuffix(path, ".yaml") + ".yml"; exists(twin) {
		l.warn(place{Source: twin}, "not read; rename it to %s", filepath.Base(path))
	}
	return true
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// IsLeftover recognises hidden files, and what editors and package managers leave beside a file.
func IsLeftover(name string) bool {
	ext := filepath.Ext(name)
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") ||
		strings.HasPrefix(ext, ".dpkg-") || strings.HasPrefix(ext, ".ucf-") || strings.HasPrefix(ext, ".rpm") ||
		slices.Contains([]string{".bak", ".orig", ".old", ".save", ".swp", ".tmp", ".rej", ".disabled"}, ext)
}

// readFile reads a regular file of bounded size, and never waits for a writer.
func readFile(path string) ([]byte, error) {
	// Stat first: merely opening a device can act on it.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a directory; name a file")
	case !info.Mode().IsRegular():
		return nil, errors.New("it is a pipe, socket or device; name a regular file")
	}
	data, err := readlimit.File(path, maxFileSize)
	if tooLarge := readlimit.TooLarge(maxFileSize); errors.Is(err, tooLarge) {
		return nil, fmt.Errorf("it is %w; check that this is the right file", tooLarge)
	}
	return data, err
}

// explain drops the path from an error, since the fault begins with it, and adds the usual fix.
func explain(err error) string {
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "it does not exist, or is a link to nothing; create it or correct the path"
	case errors.Is(err, fs.ErrPermission):
		return "permission denied; run as a user who may read it, such as root"
	case errors.As(err, &pathErr):
		return pathErr.Err.Error() + "; check the path"
	}
	return err.Error()
}

// ReadText reads a small text file in any encoding that an editor saves. It returns UTF-8, with LF at the end of each line.
func ReadText(path string) (string, error) {
	content, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %s", path, explain(err))
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(textfile.Decode(content)), nil
}
