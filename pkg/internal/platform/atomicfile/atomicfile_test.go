package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func expectNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the directory holds %q, want %q", got, want)
	}
}

func expectContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func expectMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has mode %o, want %o", path, got, want)
	}
}

func TestFailingFillKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	must(t, WriteFile(path, []byte("old"), 0o640))
	err := Write(path, 0o644, func(file *os.File) error {
		_, _ = file.WriteString("half")
		expectContent(t, path, "old")
		expectMode(t, file.Name(), 0o600)
		return syscall.ENOSPC
	})
	if !errors.Is(err, syscall.ENOSPC) || err.Error() != "write "+path+": no space left on device" {
		t.Errorf("got %v", err)
	}
	expectContent(t, path, "old")
	expectMode(t, path, 0o640)
	expectNames(t, dir, "file")
}

func TestModesIgnoreTheUmask(t *testing.T) {
	for _, umask := range []int{0, 0o022, 0o077} {
		t.Run(fmt.Sprintf("%03o", umask), func(t *testing.T) {
			dir := t.TempDir()
			defer syscall.Umask(syscall.Umask(umask))
			for _, mode := range []fs.FileMode{0o666, 0o400, 0o755} {
				must(t, WriteFile(dir+"/a/file", nil, mode))
				expectMode(t, dir+"/a/file", mode)
			}
			must(t, MkdirAll(dir+"/b/c/", 0o770))
			must(t, MkdirAll(dir+"/b/c", 0o700))
			for name, mode := range map[string]fs.FileMode{"a": 0o755, "b": 0o755, "b/c": 0o770} {
				expectMode(t, filepath.Join(dir, name), mode)
			}
		})
	}
}

func TestMkdirAllRefusesWhatIsNoDirectory(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/file", nil, 0o600))
	must(t, os.Symlink("nowhere", dir+"/dangling"))
	must(t, os.Symlink(".", dir+"/link"))
	for name, want := range map[string]error{"file": syscall.ENOTDIR, "file/below": syscall.ENOTDIR, "dangling": fs.ErrNotExist, "link": nil} {
		if err := MkdirAll(filepath.Join(dir, name), 0o755); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestLeftoversAreSwept(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "config")
	// The name comes from a real write, so that a change in renameio shows.
	var leftover string
	must(t, Write(path, 0o600, func(file *os.File) error { leftover = filepath.Base(file.Name()); return nil }))
	users := []string{
		".config", ".config1", ".config.bak", ".config1700000000", ".config20240131120000", "config1234567890123456789",
		".config12345678901234567890", ".config123456789012345678x", ".other1234567890123456789",
	}
	for _, name := range append([]string{leftover, ".config1234567890123456789"}, users...) {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	must(t, os.Mkdir(dir+"/.config1111111111111111111", 0o700))
	must(t, WriteFile(path, []byte("new"), 0o600))
	expectNames(t, dir, append(users, "config", ".config1111111111111111111")...)
}

func TestWriteReplacesALinkAndSparesItsTarget(t *testing.T) {
	dir := t.TempDir()
	must(t, WriteFile(dir+"/target", []byte("theirs"), 0o600))
	must(t, os.Symlink("target", dir+"/link"))
	must(t, WriteFile(dir+"/link", []byte("ours"), 0o600))
	expectContent(t, dir+"/target", "theirs")
	expectContent(t, dir+"/link", "ours")
}

func TestSymlink(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bin")
	path := filepath.Join(dir, "runc")
	link := func(target string) fs.FileInfo {
		must(t, Symlink(target, path))
		if got, err := os.Readlink(path); err != nil || got != target {
			t.Errorf("got %q, %v; want %q", got, err, target)
		}
		expectNames(t, dir, "runc")
		info, err := os.Lstat(path)
		must(t, err)
		return info
	}
	if first := link("one"); !os.SameFile(first, link("one")) {
		t.Error("a link that was right has been replaced")
	}
	link("two")
	must(t, WriteFile(path, nil, 0o600))
	link("three")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
