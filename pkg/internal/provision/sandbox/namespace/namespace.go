// Package namespace opens the namespaces of a known process and moves single threads into them.
package namespace

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/process"
)

// Open returns one namespace of a process, by its name in /proc/PID/ns, or process.ErrGone.
func Open(id process.ID, kind string) (*os.File, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", id.PID, kind))
	// Check after opening: another process that has reused the pid would be in the machine's own namespace.
	if now, idErr := process.Identify(id.PID); idErr != nil || now != id {
		if err == nil {
			file.Close()
		}
		return nil, fmt.Errorf("open the %s namespace of process %d: %w", kind, id.PID, process.ErrGone)
	}
	return file, err
}

// Set moves the calling thread, which must be locked, into a namespace.
func Set(file *os.File) error {
	if err := unix.Setns(int(file.Fd()), 0); err != nil {
		return fmt.Errorf("enter namespace %s: %w", file.Name(), err)
	}
	return nil
}

// Visit calls do on this thread inside a net or pid namespace, then moves the thread back. If it cannot
// move back the thread stays locked, so that no other goroutine runs on it.
func Visit(file *os.File, kind string, do func() error) error {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/" + kind)
	if err == nil {
		defer home.Close()
		err = Set(file)
	}
	if err == nil {
		err = do()
		if backErr := Set(home); backErr != nil {
			return errors.Join(err, backErr)
		}
	}
	runtime.UnlockOSThread()
	return err
}
