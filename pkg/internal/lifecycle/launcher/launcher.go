package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

const (
	// MaxAttempts is how often a candidate may exit, or lose power, before it is given up.
	MaxAttempts = 3
	// DefaultPatience is how long a candidate has to become ready.
	DefaultPatience = 10 * time.Minute

	exitGrace = 30 * time.Second
)

var errTooSlow = errors.New("it was not ready in time")

// Launcher tries a node's candidate. Its caller holds the node's lock.
type Launcher struct {
	Layout layout.Layout
	// Args are the candidate's arguments.
	Args     []string
	Patience time.Duration
	// Prepare runs before the first attempt. If it fails, the candidate is given up.
	Prepare func(ctx context.Context, candidate string, terms Terms) error
	// ConfigFiles names the files of the committed build's profile.
	ConfigFiles []string
	// Reload is passed on to the candidate.
	Reload <-chan os.Signal
	Output io.Writer
	Log    *slog.Logger
}

// Settle tries the candidate, and returns once the candidate has been committed or given up, and has exited. The processes that the
// candidate started keep running, for the committed build to adopt or replace.
func (l Launcher) Settle(ctx context.Context) error {
	t, found := readTrial(l.Layout)
	if !found || t.Rejected != "" {
		return nil
	}
	previous := Committed(l.Layout)
	failure := errors.New("the host or the launcher went down")
	for t.Attempts < MaxAttempts && !errors.Is(failure, errTooSlow) {
		// Count the attempt first, so that a candidate that crashes the whole host also runs out of attempts.
		t.Attempts++
		if failure = t.write(l.Layout); failure == nil && !t.Prepared {
			failure = l.prepare(ctx, &t, previous)
		}
		ready := failure == nil
		if ready {
			l.Log.Info(fmt.Sprintf("trying the build %s, attempt %d of %d; the build %s stands by", t.Candidate, t.Attempts, MaxAttempts, previous))
			if failure = l.attempt(ctx, t.Candidate); failure == nil {
				failure = Commit(l.Layout, t.Candidate)
			}
		}
		switch {
		case Committed(l.Layout) == t.Candidate:
			l.Log.Info(fmt.Sprintf("the build %s works, and now runs the node", t.Candidate))
			l.warnOf(finish(l.Layout, previous))
			return nil
		case ctx.Err() != nil:
			t.Attempts-- // being told to stop says nothing about the candidate
			return errors.Join(ctx.Err(), t.write(l.Layout))
		case !ready:
			return l.giveUp(t, failure.Error())
		}
		l.Log.Info(fmt.Sprintf("the build %s failed", t.Candidate), "error", failure)
	}
	return l.giveUp(t, fmt.Sprintf("in attempt %d %v", t.Attempts, failure))
}

func (l Launcher) prepare(ctx context.Context, t *trial, committed string) error {
	if err := l.Prepare(ctx, t.Candidate, t.Terms); err != nil {
		return err
	} else if err := saveConfig(l.Layout, committed, l.ConfigFiles); err != nil {
		return err
	}
	t.Prepared = true
	return t.write(l.Layout)
}

// giveUp rejects the candidate. It continues after errors, because a full disk must not keep the working build from starting.
func (l Launcher) giveUp(t trial, why string) error {
	committed := Committed(l.Layout)
	l.Log.Info(fmt.Sprintf("giving up the build %s, and going back to %s: %s", t.Candidate, committed, why))
	if t.Rejected = why; t.Prepared {
		l.warnOf(restoreConfig(l.Layout, committed))
	}
	l.warnOf(tidy(l.Layout, t.Candidate))
	if err := t.write(l.Layout); err != nil {
		l.warnOf(err)
		return os.Remove(trialPath(l.Layout))
	}
	return nil
}

func (l Launcher) warnOf(err error) {
	if err != nil {
		l.Log.Warn(err.Error())
	}
}

func (l Launcher) attempt(ctx context.Context, id string) error {
	if id == Current(l.Layout).Previous {
		if err := restoreConfig(l.Layout, id); err != nil {
			return err
		}
	}
	socket := filepath.Join(l.Layout.RunDir, "trial.sock")
	_ = os.Remove(socket)
	inbox, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket, Net: "unixgram"})
	if err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait()
	defer inbox.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // ends the candidate

	candidate := exec.CommandContext(ctx, Path(l.Layout, id), l.Args...)
	candidate.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "WATCHDOG_") }),
		TrialVariable+"="+id, "NOTIFY_SOCKET="+socket)
	candidate.Stdout, candidate.Stderr = l.Output, l.Output
	candidate.Cancel, candidate.WaitDelay = func() error { return candidate.Process.Signal(syscall.SIGTERM) }, exitGrace
	// The candidate holds no lock, so it must not outlive the launcher. It gets its own session, so that only the launcher receives
	// Ctrl-C and passes it on.
	candidate.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	started, exited := make(chan error), make(chan error, 1)
	background.Go(func() {
		runtime.LockOSThread() // the death signal is tied to the thread
		defer runtime.UnlockOSThread()
		err := candidate.Start()
		if started <- err; err == nil {
			exited <- candidate.Wait()
		}
	})
	if err := <-started; err != nil {
		return fmt.Errorf("it could not be run: %w", err)
	}
	states := make(chan string)
	background.Go(func() { readStates(ctx, inbox, states) })
	return l.watch(candidate.Process, states, exited)
}

func (l Launcher) watch(candidate *os.Process, states <-chan string, exited <-chan error) error {
	deadline, doing := time.Now().Add(l.Patience), ""
	tick := time.NewTicker(250 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case state := <-states:
			name, value, _ := strings.Cut(state, "=")
			switch more, err := strconv.ParseInt(value, 10, 64); {
			case state == daemon.SdNotifyReady:
				return nil
			case name == "EXTEND_TIMEOUT_USEC" && err == nil && time.Duration(more)*time.Microsecond > time.Until(deadline):
				deadline = time.Now().Add(time.Duration(more) * time.Microsecond)
			case name == "STATUS":
				doing = "; it last said: " + value
				_, _ = daemon.SdNotify(false, state)
			}
		case err := <-exited:
			if err == nil {
				return errors.New("it exited before it was ready")
			}
			return fmt.Errorf("it ended with %w", err)
		case signal := <-l.Reload:
			_ = candidate.Signal(signal)
		case <-tick.C:
			if time.Now().After(deadline) {
				return fmt.Errorf("%w%s", errTooSlow, doing)
			}
			// Extend systemd's time-out, so that systemd does not kill the launcher before it can go back to the committed build.
			_, _ = daemon.SdNotify(false, fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyWatchdog, (2*exitGrace).Microseconds()))
		}
	}
}

func readStates(ctx context.Context, inbox *net.UnixConn, states chan<- string) {
	message := make([]byte, 4096)
	for {
		n, err := inbox.Read(message)
		if err != nil {
			return
		}
		for state := range strings.SplitSeq(string(message[:n]), "\n") {
			select {
			case states <- state:
			case <-ctx.Done():
				return
			}
		}
	}
}
