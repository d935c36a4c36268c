package nodeshell

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const waitVerb, enterVerb = "wait", "enter"

// Main is the program of the pod, and returns its exit code.
func Main() int {
	err := errors.New("usage: node-shell wait|enter")
	if len(os.Args) == 2 && os.Args[1] == waitVerb {
		ended := make(chan os.Signal, 1)
		signal.Notify(ended, syscall.SIGTERM)
		<-ended
		return 0
	} else if len(os.Args) == 2 && os.Args[1] == enterVerb {
		err = enter()
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
}

// enter joins the host's mount namespace and execs the host's shell. The pod already has the host's other namespaces.
func enter() error {
	mounts, err := os.Open("/proc/1/ns/mnt")
	if err != nil {
		return err
	}
	// Only a thread with its own root directory may change its mount namespace. The same thread must then call exec.
	runtime.LockOSThread()
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS)); err != nil {
		return fmt.Errorf("enter the host's mounts: %w", err)
	}
	_ = os.Chdir("/root") // on failure the shell starts in /
	env := []string{"HOME=/root", "USER=root", "TERM=xterm-256color", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	for _, shell := range []string{"/bin/bash", "/bin/sh"} {
		err = syscall.Exec(shell, []string{shell, "-l"}, env)
	}
	return fmt.Errorf("the host has no shell: /bin/sh: %w", err)
}
