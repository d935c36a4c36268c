package supervise

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/selinux/go-selinux"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/process"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

// running is a live child.
type running struct {
	handle *process.Handle
	pid    int
	since  time.Time   // zero for an adopted child
	own    *os.Process // nil for an adopted child
}

func (s *Supervisor) launch(spec Spec) (*running, error) {
	log, err := OpenLog(s.logDir, spec.Name)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()

	// Write the record first. If the supervisor dies before it adds the process id, the next supervisor finds the child by the marker.
	entry := record{Version: recordFormat, Spec: spec, Marker: rand.Text()}
	if err := entry.write(s.recordDir); err != nil {
		return nil, err
	}
	fmt.Fprintf(log, "%s%s %s\n", launchLine, time.Now().UTC().Format(time.RFC3339), spec.Path)
	attributes := &syscall.SysProcAttr{Setsid: true}
	if spec.User != "" {
		uid, gid := sysuser.IDs(spec.User)
		attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	own, err := startLabelled(spec, &os.ProcAttr{
		Dir:   "/",
		Env:   append(slices.Clone(spec.Env), markerVariable+"="+entry.Marker),
		Files: []*os.File{null, log, log},
		Sys:   attributes,
	})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}

	run := &running{pid: own.Pid, since: time.Now(), own: own}
	if run.handle, err = process.OpenChild(own.Pid); err == nil {
		// A child that has already exited has no identity to record. It is restarted like any other child that exits.
		if entry.Process, err = process.Identify(own.Pid); errors.Is(err, process.ErrGone) {
			return run, nil
		} else if err == nil {
			err = entry.write(s.recordDir)
		}
	}
	if err != nil {
		_ = own.Kill()
		run.collect()
		return nil, fmt.Errorf("record %s: %w", spec.Name, err)
	}
	return run, nil
}

func startLabelled(spec Spec, attributes *os.ProcAttr) (started *os.Process, err error) {
	if spec.Label != "" {
		// The exec label is set per thread, and applies to whatever that thread forks.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := selinux.SetExecLabel(spec.Label); err != nil {
			return nil, fmt.Errorf("ask SELinux for %s: %w; run `keelson selinux install`", spec.Label, err)
		}
		defer func() { err = errors.Join(err, selinux.SetExecLabel("")) }()
	}
	return os.StartProcess(spec.Path, append([]string{spec.Path}, spec.Args...), attributes)
}

// collect releases a child that has ended. It says how the child ended, and whether the child ended by itself.
func (r *running) collect() (exit string, byItself bool) {
	if r.handle != nil {
		r.handle.Close()
	}
	if r.own == nil {
		// A supervisor that has re-executed itself keeps its process id, so it is still the parent and must reap the child.
		_, _ = unix.Wait4(r.pid, nil, unix.WNOHANG, nil)
		return "ended", false // only a parent gets the exit status
	}
	state, err := r.own.Wait()
	if err != nil {
		return "ended", false
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		faults := []syscall.Signal{unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGSEGV, unix.SIGSYS, unix.SIGTRAP}
		return "was ended by " + unix.SignalName(status.Signal()), slices.Contains(faults, status.Signal())
	}
	return fmt.Sprintf("exited with status %d", state.ExitCode()), true
}

// findByMarker finds the child of a record that has no process id yet.
func findByMarker(entry record) process.ID {
	all, _ := process.List()
	for _, p := range all {
		// The child's own children inherit the marker, but they do not lead its session or run its command.
		if p.Session != p.PID {
			continue
		}
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.PID))
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
		if slices.Contains(strings.Split(string(environ), "\x00"), markerVariable+"="+entry.Marker) &&
			strings.HasPrefix(string(command), entry.Spec.Path+"\x00") {
			return p.ID
		}
	}
	return process.ID{}
}

// Reap collects the children that ended while this process was a launcher. No other goroutine may be waiting for a child.
func Reap() {
	for pid := 1; pid > 0; {
		pid, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil)
	}
}
