package facts

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Spare is the disk space that optional work must leave free, because etcd stops on a full disk.
const Spare = 256 << 20

// NeedRoom fails unless dir has room for size more bytes and still has Spare free.
func NeedRoom(dir string, size int64, what string) error {
	found, err := ReadDisk(dir)
	if need := uint64(size + Spare); err == nil && found.Free < need {
		return fmt.Errorf("%s has %d MiB free, and %s needs %d MiB; free some room there", dir, found.Free>>20, what, need>>20)
	}
	return err
}

// Sparing returns a writer for a file whose size is not known in advance. A write fails before it would use the Spare space.
func Sparing(file *os.File) io.Writer { return &sparing{file: file} }

type sparing struct {
	file *os.File
	// granted is how much more is known to fit.
	granted int64
}

func (s *sparing) Write(content []byte) (int, error) {
	if s.granted -= int64(len(content)); s.granted < 0 {
		s.granted = 16 << 20
		if err := NeedRoom(filepath.Dir(s.file.Name()), s.granted, "going on"); err != nil {
			return 0, &os.PathError{Op: "write", Path: s.file.Name(), Err: err}
		}
	}
	return s.file.Write(content)
}
