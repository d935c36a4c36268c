// Package volumehelper is the program volume-helper, which makes or deletes a volume's directory. The storage stacks' pods run it
// from the payload directory. It touches only the directory that its argument names.
package volumehelper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Main runs the program, and returns its exit code.
func Main() int {
	err := errors.New("usage: volume-helper make|delete DIR")
	if len(os.Args) == 3 && os.Args[1] == "make" {
		err = makeDir(os.Args[2])
	} else if len(os.Args) == 3 && os.Args[1] == "delete" {
		err = deleteDir(os.Args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// makeDir lets every user write, because a pod may run as any user. The parent directory keeps the host's users out.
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
