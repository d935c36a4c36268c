package helper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/cgroup"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/namespace"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// inside is the second stage of running a command on a host. It moves one thread into the remaining namespaces, and that thread
// executes or forks the command.
func inside(encoded string, args []string) (int, error) {
	var request protocol.Enter
	if err := json.Unmarshal([]byte(encoded), &request); err != nil {
		return codeFailed, fmt.Errorf("read the request: %w", err)
	}
	runtime.LockOSThread()
	if err := dieWithParent(inherited(0, "lifeline")); err != nil {
		return codeFailed, err
	}
	if err := join(request); err != nil {
		return codeFailed, fmt.Errorf("enter the host: %w", err)
	}
	path, err := exec.LookPath(args[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return codeNotFound, fmt.Errorf("%s: command not found on the host", args[0])
	} else if err != nil {
		return codeCannotRun, err
	}
	if request.Log == "" {
		return codeCannotRun, fmt.Errorf("run %s: %w", path, unix.Exec(path, args, os.Environ()))
	}
	pid, err := detach(path, args, request.Log)
	if err == nil {
		_, err = fmt.Println(pid)
	}
	if err != nil {
		return codeCannotRun, err
	}
	return 0, nil
}

// dieWithParent replaces SysProcAttr.Pdeathsig, which mistakes a parent outside the pid namespace for a dead one. The parent
// holds the other end of lifeline.
func dieWithParent(lifeline *os.File) error {
	defer lifeline.Close()
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return fmt.Errorf("tie the command to its helper: %w", err)
	}
	if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(lifeline.Fd())}}, 0); n > 0 {
		return errors.New("the helper was killed")
	}
	return nil
}

func join(request protocol.Enter) error {
	// Join the cgroups first, since nsdelegate forbids a move from a cgroup that is outside the mover's namespace.
	if err := cgroup.Join(request.Cgroups, 0); err != nil {
		return err
	}
	// All namespaces share the machine's clock, so drop the right to set it. No process of the command can regain that right.
	if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_TIME, 0, 0, 0); err != nil {
		return fmt.Errorf("give up the right to set the clock: %w", err)
	}
	// A thread that shares its root and working directory may not change its mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	for i, kind := range innerNamespaces() {
		file := inherited(1+i, kind)
		if err := errors.Join(namespace.Set(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// detach starts a command that the host's init adopts when this process exits.
func detach(path string, args []string, logPath string) (int, error) {
	if err := os.MkdirAll(filepath.Dir(logPath), 0o755); err != nil {
		return 0, fmt.Errorf("open the log: %w", err)
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, fmt.Errorf("open the log: %w", err)
	}
	defer log.Close()
	cmd := &exec.Cmd{Path: path, Args: args, Stdout: log, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}
