// Package controller is the only way to run background work. A Loop is a function that reconciles everything that it is responsible
// for. It runs once at the start, and then whenever something that it watches changes. A timer is only for state that cannot be
// watched.
package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	defaultRetry   = 3 * time.Second
	defaultTimeout = 2 * time.Minute
	// rest is the pause after a change. It bounds the work that a stream of changes can cause.
	rest = 200 * time.Millisecond
)

// NoTimeout is the Timeout of a Loop that sets time limits of its own.
const NoTimeout = time.Duration(-1)

// ErrPending is returned by a reconcile run in which nothing failed, but which must be repeated soon.
var ErrPending = errors.New("there is more to do")

// Loop is one controller. Each run of Sync reconciles everything, so a missed event does no harm.
type Loop struct {
	Name string
	// Sources and Signals start a run when they change.
	Sources []Source
	Signals []*Signal
	// Every, if set, starts a run this long after the last run.
	Every time.Duration
	// Retry is the pause after a run that failed or returned ErrPending. The default is three seconds.
	Retry time.Duration
	// MaxRetry, if set, doubles that pause with each such run, up to this limit. A change shortens the pause again.
	MaxRetry time.Duration
	// Due, if set, is asked after each run when the next run must start at the latest. The zero time means never.
	Due func() time.Time
	// Timeout bounds a run. The default is two minutes.
	Timeout time.Duration
	Sync    func(context.Context) error
}

// Run runs loops concurrently until ctx ends, and passes the result of each reconcile run to report.
func Run(ctx context.Context, report func(name string, err error), loops ...Loop) {
	var running sync.WaitGroup
	for _, l := range loops {
		changed := make(chan struct{}, 1)
		for _, s := range l.Sources {
			running.Go(func() { s.watch(ctx, changed) })
		}
		for _, s := range l.Signals {
			defer s.subscribe(changed)()
		}
		running.Go(func() { l.repeat(ctx, changed, report) })
	}
	running.Wait()
}

func (l Loop) repeat(ctx context.Context, changed <-chan struct{}, report func(string, error)) {
	defer report(l.Name, nil) // a loop that has ended has no failure to show
	first := cmp.Or(l.Retry, defaultRetry)
	for delay := first; ctx.Err() == nil; {
		err := l.round(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, ErrPending):
			report(l.Name, nil)
		default:
			report(l.Name, err)
		}
		var again, every, due <-chan time.Time
		if err != nil {
			again = time.After(delay)
		} else if delay = first; l.Every > 0 {
			every = time.After(l.Every)
		}
		if l.Due != nil && !l.Due().IsZero() {
			due = time.After(time.Until(l.Due()))
		}
		select {
		case <-ctx.Done():
		case <-every:
		case <-due:
		case <-again:
			delay = max(first, min(2*delay, l.MaxRetry))
		case <-changed:
			delay = min(delay, 4*first) // what has failed may have waited for this change
			retry.Pause(ctx, rest)
		}
	}
}

func (l Loop) round(ctx context.Context) error {
	if l.Timeout == NoTimeout {
		return l.Sync(ctx)
	}
	return retry.Within(cmp.Or(l.Timeout, defaultTimeout), l.Sync)(ctx)
}

// wake never blocks: one pending wake-up stands for any number.
func wake(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
