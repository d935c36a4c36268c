package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

const makeVerb, deleteVerb = "make", "delete"

// Main is the program of a job's pod, and returns its exit code.
func Main() int {
	err := errors.New("usage: volume-helper make|delete DIR")
	if len(os.Args) == 3 && os.Args[1] == makeVerb {
		err = makeDir(os.Args[2])
	} else if len(os.Args) == 3 && os.Args[1] == deleteVerb {
		err = deleteDir(os.Args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// makeDir lets any user write, since pods run as any. The directory above keeps the host's users out.
func makeDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(os.Chmod(dir, 0o777), atomicfile.SyncDir(dir), atomicfile.SyncDir(filepath.Dir(dir)))
}

func deleteDir(dir string) error {
	if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir)); err != nil {
		return err
	} else if len(mounts) > 0 {
		return fmt.Errorf("something is mounted at %s, so nothing is deleted; unmount it", mounts[0].Mountpoint)
	}
	return errors.Join(os.RemoveAll(dir), atomicfile.SyncDir(filepath.Dir(dir)))
}
