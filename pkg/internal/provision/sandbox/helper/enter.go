package helper

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/namespace"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// innerNamespaces are those that the second stage enters for itself, in the order it inherits them.
func innerNamespaces() []string { return []string{"cgroup", "ipc", "uts", "net", "mnt"} }

// enter is the first stage of running a command on a host, and represents the command on the machine. A process can only be born
// into a pid namespace, so this stage forks the second stage there and stays outside.
func enter(encoded string, args []string) (int, error) {
	var request protocol.Enter
	if err := json.Unmarshal([]byte(encoded), &request); err != nil {
		return codeFailed, fmt.Errorf("read the request: %w", err)
	}
	cmd, err := self(append([]string{verbInside, encoded}, args...)...)
	if err != nil {
		return codeFailed, err
	}
	lifeline, held, err := os.Pipe()
	if err != nil {
		return codeFailed, err
	}
	defer held.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, []*os.File{lifeline}

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	foreground := inForeground()
	// The death of this thread, not of the process, is what kills the command.
	runtime.LockOSThread()
	if err := startInside(request, cmd); err != nil {
		return codeFailed, fmt.Errorf("enter the host: %w; is it still up?", err)
	}

	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case received := <-signals:
			// The terminal has sent these signals to the command too, and many programs take a second signal as "stop at once".
			if typed := received == unix.SIGINT || received == unix.SIGQUIT; !typed || !inForeground() {
				_ = cmd.Process.Signal(received)
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return codeFailed, err
			}
			if foreground {
				reclaimTerminal()
			}
			return exitCode(cmd.ProcessState), nil
		}
	}
}

func startInside(request protocol.Enter, cmd *exec.Cmd) error {
	// This stage must not keep the host's mounts and links alive after a power cut.
	defer func() {
		for _, file := range cmd.ExtraFiles {
			file.Close()
		}
	}()
	for _, kind := range innerNamespaces() {
		file, err := namespace.Open(request.Init, kind)
		if err != nil {
			return err
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	pids, err := namespace.Open(request.Init, "pid")
	if err != nil {
		return err
	}
	defer pids.Close()
	return namespace.Visit(pids, "pid", cmd.Start)
}

func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return codeSignal + int(status.Signal())
	}
	return state.ExitCode()
}

// inForeground reports whether the input is a terminal whose keys signal this process.
func inForeground() bool {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// reclaimTerminal takes the terminal back from an interactive shell on the host. Such a shell cannot return it, because it has
// no number for a process group outside its pid namespace.
func reclaimTerminal() {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	// A group that still exists has the terminal by right, as after this job was put in the background.
	if err != nil || !errors.Is(unix.Kill(-int(group), 0), unix.ESRCH) {
		return
	}
	signal.Ignore(unix.SIGTTOU)
	_ = unix.IoctlSetPointerInt(unix.Stdin, unix.TIOCSPGRP, unix.Getpgrp())
}
