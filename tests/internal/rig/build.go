// Package rig drives a built keelson binary from outside, as an operator would, for the end-to-end tests
// and the benchmark.
package rig

import (
	"errors"
	"os"
	"path/filepath"
)

// Build is what `make build demo` has made.
type Build struct {
	// Dir is the checkout.
	Dir string
	// Keelson is a copy of bin/keelson, alone in a directory, which shows that it needs nothing beside it.
	Keelson string
	// Scratch holds that directory and the sandboxes.
	Scratch string
}

// ErrNotAsked means that the program was not started by make.
var ErrNotAsked = errors.New("KEELSON_TEST_BUILD is not set; run this through make")

// OpenBuild copies the built file. The caller calls Close.
func OpenBuild() (*Build, error) {
	dir := os.Getenv("KEELSON_TEST_BUILD")
	if dir == "" {
		return nil, ErrNotAsked
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("sandboxes need root")
	}
	// Not /tmp, which is often too small or in memory.
	scratch, err := os.MkdirTemp("/var/tmp", "keelson-test-")
	if err != nil {
		return nil, err
	}
	b := &Build{Dir: dir, Scratch: scratch}
	if b.Keelson, err = b.Isolate(b.Path("bin/keelson")); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Isolate copies a keelson binary into a directory of its own.
func (b *Build) Isolate(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(b.Scratch, "alone-")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "keelson")
	return path, os.WriteFile(path, content, 0o755)
}

// Path is that of a file in the checkout.
func (b *Build) Path(name string) string { return filepath.Join(b.Dir, name) }

// Close deletes the scratch directory.
func (b *Build) Close() error { return os.RemoveAll(b.Scratch) }
