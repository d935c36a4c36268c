package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// What a sandbox's directory holds, besides a disk for each host and a log for each daemon.
const (
	stateFile      = "sandbox.json"
	stateDraft     = "sandbox.json.new"
	helperFile     = "keelson-sandbox"
	executableFile = "keelson"
)

func (s *Sandbox) path(name string) string { return filepath.Join(s.dir, name) }

// fill populates a new sandbox's directory. It writes the state first, so that Open and Remove recognise what an interrupted
// Create leaves.
func (s *Sandbox) fill(st *state, options Options) error {
	if err := st.write(s.dir); err != nil {
		return err
	}
	// A child forked while the helper is open for writing would make it "text file busy" to run.
	syscall.ForkLock.RLock()
	err := writeProgram(s.path(helperFile), options.Helper)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return fmt.Errorf("store the helper program: %w", err)
	}
	if options.Executable != "" {
		if err := linkOrCopy(options.Executable, s.path(executableFile)); err != nil {
			return fmt.Errorf("store the keelson executable: %w", err)
		}
	}
	st.Complete = true
	return st.write(s.dir)
}

func linkOrCopy(source, target string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	// Resolve first: a hard link to a symlink would only be another symlink.
	if resolved, err := filepath.EvalSymlinks(source); err == nil && os.Link(resolved, target) == nil {
		return nil
	}
	return writeProgram(target, file)
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o755), file.Close())
}

// removeState deletes a sandbox's directory, the state file last so that a failed attempt can be repeated.
func removeState(dir string) error {
	// A sandbox mounts nothing where the machine sees it, so any mount here holds somebody's data.
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return fmt.Errorf("look for mounts in %s: %w", dir, err)
	}
	if len(mounts) > 0 {
		return fmt.Errorf("%s is a mount point; unmount it and try again", mounts[0].Mountpoint)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == stateFile {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}
