package supervise

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// HeldError means that another process has the lock.
type HeldError struct {
	PID int // 0 if the holder is in another process namespace
}

func (e *HeldError) Error() string {
	if e.PID == 0 {
		return "keelson is already running on this host, in another process namespace"
	}
	return fmt.Sprintf("keelson is already running on this host, as process %d", e.PID)
}

// Lock takes the lock that allows only one supervisor per host. The lock is held until the file is closed or the process ends. It is a
// POSIX record lock, because the kernel then names the holder, and no stored process id can go stale.
func Lock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &lock)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			if err = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err == nil && lock.Type == unix.F_UNLCK {
				continue // released in between
			} else if err == nil {
				file.Close()
				return nil, &HeldError{PID: int(lock.Pid)}
			}
		}
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}

// Holder returns the id of another process that holds the lock, or 0. The holder itself must not call Holder, because closing the file
// would release its lock.
func Holder(path string) int {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

// Invocation returns the arguments and the environment of the process that holds a lock, or nothing if none does.
func Invocation(path string) (args, env []string) {
	pid := Holder(path)
	if pid == 0 {
		return nil, nil
	}
	words := func(name string) []string {
		content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // the process may just have ended
		return strings.Split(strings.TrimSuffix(string(content), "\x00"), "\x00")
	}
	return words("cmdline"), words("environ")
}
