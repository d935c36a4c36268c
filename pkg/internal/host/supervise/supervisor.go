// Package supervise keeps a node's child processes running, and runs start-up as a graph of steps. It owns the children's records and
// log files.
//
// Children keep running without the supervisor: each child has its own session and writes to a file. A later supervisor adopts a child
// from its record.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second
	// A child that ran this long starts again with the first back-off.
	stableAfter = 30 * time.Second
	stopGrace   = 15 * time.Second
)

// Spec says how to run a child.
type Spec struct {
	Name string   `json:"name"`
	Path string   `json:"path"`
	Args []string `json:"args"`
	// Env is the child's whole environment. Nothing is inherited.
	Env []string `json:"env"`
	// User is the account that the child runs as. Empty means the supervisor's account.
	User string `json:"user,omitempty"`
	// Label is the child's SELinux context. Empty means the supervisor's context.
	Label string `json:"label,omitempty"`
	// Inputs is a digest of the files that the child reads at its start.
	Inputs string `json:"inputs"`
}

// Equal reports whether a child that runs as s needs no restart to run as other.
func (s Spec) Equal(other Spec) bool {
	return s.Path == other.Path && s.User == other.User && s.Label == other.Label && s.Inputs == other.Inputs &&
		slices.Equal(s.Args, other.Args) && slices.Equal(s.Env, other.Env)
}

// State is a child's present state.
type State struct {
	PID      int // 0 while it is not running
	Restarts int
	LastExit string
	// Unstable is set when the child exited by itself soon after its start, or could not be started again. It stays set until a run
	// has proved stable.
	Unstable bool

	// lastLines is taken at the exit, because the next run soon writes lines of its own.
	lastLines string
}

// Supervisor runs children. The caller must hold the Lock.
type Supervisor struct {
	recordDir, logDir string
	log               *slog.Logger
	stableAfter       time.Duration

	mu       sync.Mutex
	children map[string]*child
}

type child struct {
	// change serialises Ensure, Restart and Stop, and guards spec and release.
	change sync.Mutex
	spec   Spec
	// release ends the goroutine that keeps the child alive, and returns the child if it is running.
	release func() *running

	state State // guarded by Supervisor.mu
}

// Open adopts the children that an earlier supervisor left running.
func Open(recordDir, logDir string, log *slog.Logger) (*Supervisor, error) {
	s := &Supervisor{recordDir: recordDir, logDir: logDir, log: log, stableAfter: stableAfter, children: map[string]*child{}}
	if err := errors.Join(os.MkdirAll(recordDir, 0o700), os.MkdirAll(logDir, 0o700)); err != nil {
		return nil, err
	}
	records, err := readRecords(recordDir)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		handle, err := record.Process.Open()
		if errors.Is(err, process.ErrGone) {
			continue
		} else if err != nil {
			s.Close()
			return nil, fmt.Errorf("adopt %s: %w", record.Spec.Name, err)
		}
		log.Debug(fmt.Sprintf("adopted %s, process %d", record.Spec.Name, record.Process.PID))
		s.keep(s.child(record.Spec.Name), record.Spec, &running{handle: handle, pid: record.Process.PID})
	}
	return s, nil
}

func (s *Supervisor) child(name string) *child {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.children[name] == nil {
		s.children[name] = &child{}
	}
	return s.children[name]
}

func (s *Supervisor) update(c *child, change func(*State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&c.state)
}

// State returns a child's state. A child that was never started has the zero State.
func (s *Supervisor) State(name string) State {
	c := s.child(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.state
}

// Ensure makes the child run as spec says, and restarts it only if its spec has changed. A failed launch returns an error to the
// caller; later exits are retried with back-off.
func (s *Supervisor) Ensure(ctx context.Context, spec Spec) error {
	c := s.child(spec.Name)
	c.change.Lock()
	defer c.change.Unlock()
	if c.release != nil && c.spec.Equal(spec) {
		return nil
	}
	if c.release != nil {
		s.log.Info(fmt.Sprintf("restarting %s: its configuration changed", spec.Name))
	}
	return s.replace(ctx, c, spec)
}

// Restart restarts a child, if the child is supervised.
func (s *Supervisor) Restart(ctx context.Context, name string) error {
	return s.RestartAround(ctx, name, func() error { return nil })
}

// RestartAround is like Restart, but calls do while the child is stopped.
func (s *Supervisor) RestartAround(ctx context.Context, name string, do func() error) error {
	c := s.child(name)
	c.change.Lock()
	defer c.change.Unlock()
	if c.release == nil {
		return do()
	} else if err := s.end(ctx, c); err != nil {
		return err
	}
	return errors.Join(do(), s.replace(ctx, c, c.spec))
}

// Stop ends a child and returns when it is gone.
func (s *Supervisor) Stop(ctx context.Context, name string) error {
	c := s.child(name)
	c.change.Lock()
	defer c.change.Unlock()
	if err := s.end(ctx, c); err != nil {
		return err
	}
	return atomicfile.Remove(RecordPath(s.recordDir, name))
}

func (s *Supervisor) replace(ctx context.Context, c *child, spec Spec) error {
	if err := s.end(ctx, c); err != nil {
		return err
	}
	run, err := s.launch(spec)
	if err != nil {
		return err
	}
	s.keep(c, spec, run)
	return nil
}

func (s *Supervisor) end(ctx context.Context, c *child) error {
	if c.release == nil {
		return nil
	}
	run := c.release()
	c.release = nil
	if run != nil {
		if err := run.handle.Terminate(ctx, stopGrace); err != nil {
			// Keep supervising the child, so that the next caller does not start a second process beside it.
			s.keep(c, c.spec, run)
			return fmt.Errorf("stop %s: %w", c.spec.Name, err)
		}
		run.collect()
	}
	s.update(c, func(state *State) { state.PID, state.Unstable = 0, false })
	return nil
}

// keep starts the goroutine that brings the child back whenever it exits.
func (s *Supervisor) keep(c *child, spec Spec, run *running) {
	ctx, cancel := context.WithCancel(context.Background())
	left := make(chan *running, 1)
	c.spec = spec
	c.release = func() *running { cancel(); return <-left }
	s.update(c, func(state *State) { state.PID = run.pid })
	go func() { left <- s.watch(ctx, c, spec, run) }()
}

func (s *Supervisor) watch(ctx context.Context, c *child, spec Spec, run *running) *running {
	backoff := firstBackoff
	for {
		if s.awaitExit(ctx, c, run) != nil {
			return run
		}
		stable := time.Since(run.since) >= s.stableAfter
		if stable {
			backoff = firstBackoff
		}
		exit, byItself := run.collect()
		unstable, lines := byItself && !stable, strings.Join(LastLines(LogPath(s.logDir, spec.Name)), "\n")
		for run = nil; run == nil; backoff = min(2*backoff, maxBackoff) {
			s.update(c, func(state *State) {
				state.PID, state.LastExit, state.Unstable, state.lastLines = 0, exit, unstable, lines
			})
			s.log.Info(fmt.Sprintf("%s %s; starting it again in %s", spec.Name, exit, backoff))
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(backoff):
			}
			var err error
			if run, err = s.launch(spec); err != nil {
				exit, unstable, lines = "failed: "+err.Error(), true, ""
			}
		}
		s.update(c, func(state *State) { state.PID = run.pid; state.Restarts++ })
	}
}

// awaitExit waits for a run to end. Once the run has proved stable it clears Unstable, because the previous exit no longer explains
// anything.
func (s *Supervisor) awaitExit(ctx context.Context, c *child, run *running) error {
	young, cancel := context.WithDeadline(ctx, run.since.Add(s.stableAfter))
	defer cancel()
	if err := run.handle.Wait(young); err == nil || ctx.Err() != nil {
		return err
	}
	s.update(c, func(state *State) { state.Unstable = false })
	return run.handle.Wait(ctx)
}

// Names lists the children that are or were running.
func (s *Supervisor) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.children))
}

// Close stops supervising and leaves every child running.
func (s *Supervisor) Close() {
	for _, name := range s.Names() {
		c := s.child(name)
		c.change.Lock()
		if c.release != nil {
			if run := c.release(); run != nil {
				run.handle.Close()
			}
			c.release = nil
		}
		c.change.Unlock()
	}
}

// Explain turns the failure of a child's health check into what an operator needs: if the child keeps
// exiting, how it ended and its last lines.
func (s *Supervisor) Explain(name string, check error) error {
	state := s.State(name)
	switch {
	case check == nil && state.PID != 0:
		return nil
	case state.Unstable && state.lastLines == "":
		return fmt.Errorf("%s %s", name, state.LastExit)
	case state.Unstable:
		return fmt.Errorf("%s %s; its last lines:\n%s", name, state.LastExit, state.lastLines)
	case state.PID == 0:
		return fmt.Errorf("%s is not running", name)
	}
	return check
}
