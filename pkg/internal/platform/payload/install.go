package payload

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Executable is the name of the installed copy of the binary.
const Executable = "keelson"

// Install puts the binary and each of its programs into dir. It checks the existing files, and replaces only those that are missing or
// damaged.
func (f *File) Install(dir string) error {
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(4) // bounds memory: each worker holds a decoder's window
	group.Go(func() error { return f.installSelf(filepath.Join(dir, Executable)) })
	for _, entry := range f.index.Entries {
		group.Go(func() error { return f.InstallProgram(entry.Name, dir) })
	}
	return group.Wait()
}

// InstallSelf makes dir hold an intact copy of the binary alone.
func (f *File) InstallSelf(dir string) error {
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return f.installSelf(filepath.Join(dir, Executable))
}

// InstallProgram makes dir hold one intact program of the payload.
func (f *File) InstallProgram(name, dir string) error {
	path := filepath.Join(dir, name)
	for _, entry := range f.index.Entries {
		if entry.Name == name && holds(path, entry.SHA256) {
			return os.Chmod(path, 0o755)
		}
	}
	return atomicfile.Write(path, 0o755, func(file *os.File) error { return f.Extract(name, file) })
}

func holds(path, want string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	sum, err := digest(file)
	return err == nil && sum == want
}

func (f *File) installSelf(path string) error {
	if installed, err := Open(path); err == nil {
		intact := installed.id == f.id && installed.verify() == nil
		installed.Close()
		if intact {
			return os.Chmod(path, 0o755)
		}
	}
	// Copy the binary and do not link it, because the user's binary may be overwritten in place.
	return atomicfile.Write(path, 0o755, func(file *os.File) error {
		var group errgroup.Group
		group.Go(f.verify)
		group.Go(func() error {
			if _, err := f.file.Seek(0, io.SeekStart); err != nil {
				return err
			}
			if _, err := io.Copy(file, f.file); err != nil {
				return err
			}
			return file.Sync()
		})
		return group.Wait()
	})
}

// InstalledSize is the number of bytes that Install takes.
func (f *File) InstalledSize() int64 {
	size := f.size
	for _, entry := range f.index.Entries {
		size += entry.Size
	}
	return size
}
