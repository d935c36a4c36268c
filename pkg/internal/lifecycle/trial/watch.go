package trial

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/lifecycle/runner"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Watch looks for a change that has broken a node.
type Watch struct {
	// Before is how the components were without the change. It is nil at a start.
	Before []health.Component
	// MustRecover asks for a healthy node within Patience even if Before does not show that it was healthy.
	MustRecover bool
	Patience    time.Duration

	Look func(context.Context) []health.Component
	// Applied reports whether the start-up graph has ended, and Steps how far it has come.
	Applied func() bool
	Steps   func() []health.Step
}

// Run returns why the change must be taken back: a component keeps exiting, or a healthy node does not become healthy again.
// It returns "" when the change has held for long enough, or ctx has ended.
func (w Watch) Run(ctx context.Context) (why string) {
	var crashes Crashes
	for _, c := range w.Before {
		if !c.Healthy {
			crashes.Excused = append(crashes.Excused, c.Name)
		}
	}
	mustRecover, started := w.MustRecover || w.Before != nil && len(crashes.Excused) == 0, time.Now()
	for applied := (time.Time{}); applied.IsZero() || time.Since(applied) < WatchedFor; {
		if retry.Sleep(ctx, 2*time.Second) != nil {
			return ""
		}
		components := w.Look(ctx)
		why := crashes.Look(time.Now(), components)
		if w.Applied() {
			applied = cmp.Or(applied, time.Now())
		} else if why == "" && mustRecover && time.Since(started) > w.Patience {
			why = fmt.Sprintf("the node was not healthy within %s; %s", w.Patience, waits(w.Steps()))
		}
		if why != "" && ctx.Err() == nil {
			return why
		}
	}
	return ""
}

func waits(steps []health.Step) string {
	var all []string
	for _, step := range steps {
		if step.State == health.StepRunning && step.WaitingFor != "" {
			all = append(all, strings.TrimSuffix("it waited for "+step.WaitingFor+": "+step.Detail, ": "))
		}
	}
	return strings.Join(all, "; ")
}

// Steady returns a function to be called until it succeeds. It does so once every check has passed for SteadyFor, or at once if
// the components are the same processes as before the change.
func Steady(checks []runner.Check, before []health.Component) func(context.Context) error {
	var (
		last  []health.Component
		since time.Time
	)
	return func(ctx context.Context) error {
		var now []health.Component
		for _, check := range checks {
			found, err := check.Look(ctx)
			if err != nil {
				last = nil
				retry.Pause(ctx, time.Second)
				return fmt.Errorf("%s: %w", check.Name, err)
			}
			now = append(now, found)
		}
		if !slices.Equal(now, last) {
			last, since = now, time.Now()
		}
		if restarted := slices.ContainsFunc(now, func(c health.Component) bool { return !slices.Contains(before, c) }); restarted && time.Since(since) < SteadyFor {
			retry.Pause(ctx, time.Second)
			return fmt.Errorf("every component must stay healthy for %s", SteadyFor)
		}
		return nil
	}
}
