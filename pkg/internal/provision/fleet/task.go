package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/retry"
	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

const tryAgain = "remove the cause, and run this again; it goes on from here"

// fault is an error with the host's output and advice for the user.
type fault struct {
	message, output, fix string
}

func (f *fault) Error() string { return f.message }

func faultf(fix, format string, args ...any) error {
	return &fault{message: fmt.Sprintf(format, args...), fix: fix}
}

// task is one step on one host.
type task struct {
	f     *Fleet
	began time.Time
	// The Message and Output that the work sets go into the task's final event.
	event.Event
	waitingFor string
}

func (f *Fleet) task(h *host, name string) *task {
	t := &task{f: f, began: time.Now(), Event: event.Event{Type: event.Task, Phase: f.phase, Task: name}}
	if h != nil {
		t.Host = h.label
	}
	return t
}

func (t *task) emit(state event.State) {
	e := t.Event
	if e.State = state; state != event.Start {
		e.Seconds = time.Since(t.began).Seconds()
	}
	t.f.events.Emit(e)
}

// retry tells the user why the task is still waiting, unless it has just said the same.
func (t *task) retry(why string) {
	if why != t.waitingFor {
		t.waitingFor = why
		t.tell(event.Retry, why)
	}
}

func (t *task) progress(howFar string) { t.tell(event.Progress, howFar) }

// tell emits a message while the task runs. The task's final event does not repeat it.
func (t *task) tell(state event.State, message string) {
	interim := *t
	interim.Message = message
	interim.emit(state)
}

func (t *task) describe(err error) event.State {
	var (
		known   *fault
		refusal *remote.Refusal
		exit    *remote.Exit
	)
	t.Message, t.Fix, t.Changed = err.Error(), tryAgain, false
	switch {
	case errors.As(err, &known):
		t.Output, t.Fix = known.output, cmp.Or(known.fix, tryAgain)
	case errors.As(err, &refusal):
		t.Fix = refusal.Fix
	case errors.As(err, &exit):
		if t.Output = exit.Output; !exit.Began {
			t.Message, t.Fix = "no shell has started as root", "let the user run sudo without a password, or give ssh.sudoPassword; or log in as root"
		}
	case errors.Is(err, remote.ErrUnreachable):
		t.Fix = "see that the host is up, and that its address and port are right; --limit works on the others, and `reset: true` gives it up"
		return event.Unreachable
	}
	return event.Failed
}

func (t *task) fail(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	t.emit(t.describe(err))
	t.f.failures.Lock()
	defer t.f.failures.Unlock()
	t.f.failures.names = append(t.f.failures.names, strings.TrimSuffix(t.Task+" on "+t.Host, " on "))
	return err
}

func (t *task) warn(err error) {
	t.describe(err)
	if t.Fix == tryAgain {
		t.Fix = ""
	}
	t.emit(event.Warning)
}

func (t *task) skip(why string) {
	t.Message = why
	t.emit(event.Skipped)
}

// run runs a task and emits its events. The task does not count as a change, and runs in a dry run too.
func (t *task) run(work func(*task) error) error {
	t.f.worked.Store(true)
	t.emit(event.Start)
	if err := work(t); err != nil {
		return t.fail(err)
	}
	t.emit(event.OK)
	return nil
}

// change runs a task that changes something, unless this is a dry run.
func (t *task) change(work func(*task) error) error {
	t.f.changed.Store(true)
	if t.f.DryRun {
		t.f.worked.Store(true)
		t.emit(event.Planned)
		return nil
	}
	t.Changed, t.Diff = true, ""
	return t.run(work)
}

// refuse fails a task, unless --force makes that a warning.
func (t *task) refuse(fix, format string, args ...any) error {
	if t.f.Force {
		t.warn(faultf("", format, args...))
		return nil
	}
	return t.fail(faultf(fix+"; or pass --force", format, args...))
}

// withRetries repeats work after a transient error, such as when a server restarts or a host boots.
func (t *task) withRetries(ctx context.Context, tries int, transient func(error) bool, work func() error) error {
	for {
		err := work()
		if tries--; err == nil || tries == 0 || !transient(err) {
			return err
		}
		t.waitingFor = ""
		if t.retry(cmp.Or(outputOf(err), err.Error())); retry.Sleep(ctx, 2*time.Second) != nil {
			return err
		}
	}
}

// hasFailed reports whether a node's command has failed. It is false for a usage error.
func hasFailed(err error) bool { return exitCode(err) == 1 }

func exitCode(err error) int {
	exit := new(remote.Exit)
	errors.As(err, &exit)
	return exit.Code
}

func outputOf(err error) string {
	exit := new(remote.Exit)
	errors.As(err, &exit)
	return exit.Output
}
