// Package process names processes in a way that survives the reuse of process ids, and holds them by
// pidfd. It reads /proc and signals only a process whose identity it has confirmed.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone means that the process has ended, even if its id now belongs to another process.
var ErrGone = errors.New("the process is gone")

// ID identifies one process, even across reboots and the reuse of process ids.
type ID struct {
	Boot  string `json:"boot"`
	PID   int    `json:"pid"`
	Start uint64 `json:"start"` // clock ticks since boot
}

// Info describes a live process, with its parent and session.
type Info struct {
	ID
	Name    string
	Parent  int
	Session int
}

// Identify returns the identity of the live process that has this id now.
func Identify(pid int) (ID, error) {
	info, err := Inspect(pid)
	return info.ID, err
}

// Inspect describes the live process that has this id now.
func Inspect(pid int) (Info, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Info{}, fmt.Errorf("read the boot id: %w", err)
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return Info{}, ErrGone
	} else if err != nil {
		return Info{}, err
	}
	info, err := parseStat(string(stat))
	info.Boot, info.PID = strings.TrimSpace(string(boot)), pid
	return info, err
}

// parseStat reads a line of /proc/PID/stat. The name in it may hold spaces and parentheses.
func parseStat(stat string) (Info, error) {
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if open < 0 || end < open || len(fields) < 20 {
		return Info{}, fmt.Errorf("unexpected process status %q", stat)
	}
	// A zombie leader with other threads left still holds the process's files and ports.
	if fields[0] == "X" || fields[0] == "Z" && fields[17] == "1" {
		return Info{}, ErrGone
	}
	parent, err1 := strconv.Atoi(fields[1])
	session, err2 := strconv.Atoi(fields[3])
	start, err3 := strconv.ParseUint(fields[19], 10, 64)
	return Info{ID: ID{Start: start}, Name: stat[open+1 : end], Parent: parent, Session: session}, errors.Join(err1, err2, err3)
}

// List returns every live process.
func List() ([]Info, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var all []Info
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if info, err := Inspect(pid); err == nil {
				all = append(all, info)
			}
		}
	}
	return all, nil
}

// Handle refers to one process, and never to a later process with the same id.
type Handle struct {
	file *os.File
}

// Open returns a handle on the process, or ErrGone.
func (id ID) Open() (*Handle, error) {
	if id.PID <= 0 {
		return nil, ErrGone
	}
	handle, err := OpenChild(id.PID)
	if err != nil {
		return nil, err
	}
	// Compare after opening, so that the id cannot be reused between the check and the open.
	now, err := Identify(id.PID)
	if err == nil && now != id {
		err = ErrGone
	}
	if err != nil {
		handle.Close()
		return nil, err
	}
	return handle, nil
}

// OpenChild returns a handle on a child of the caller. The child must not have been waited for, so that its id cannot have been
// reused.
func OpenChild(pid int) (*Handle, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	// EINVAL and ENOENT: the number now belongs to a thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, ErrGone
	} else if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	return &Handle{file: os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Signal sends a signal. It is not an error if the process has already ended.
func (h *Handle) Signal(signal syscall.Signal) error {
	conn, err := h.file.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = conn.Control(func(fd uintptr) { sendErr = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	if errors.Is(sendErr, unix.ESRCH) {
		return nil
	}
	return errors.Join(err, sendErr)
}

// Wait returns nil when the process has ended, or the context's error. Only one call may wait at a time.
func (h *Handle) Wait(ctx context.Context) error {
	conn, err := h.file.SyscallConn()
	if err != nil {
		return err
	}
	if err := h.file.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = h.file.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err = conn.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
	if !stop() {
		<-interrupted // or the deadline could land on the next call
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Terminate asks the process to end, kills it after the grace period, and returns when it is gone.
func (h *Handle) Terminate(ctx context.Context, grace time.Duration) error {
	if err := h.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	// Send SIGCONT too, because a stopped process would not handle SIGTERM.
	_ = h.Signal(syscall.SIGCONT)
	patient, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	if err := h.Wait(patient); err == nil || ctx.Err() != nil {
		return err
	}
	if err := h.Signal(syscall.SIGKILL); err != nil {
		return err
	}
	return h.Wait(ctx)
}

// Close releases the handle and leaves the process running.
func (h *Handle) Close() error { return h.file.Close() }
