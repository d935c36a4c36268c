package supervise

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Step is one part of start-up. Running it again must be harmless.
type Step struct {
	Name string
	// After names the steps that must be done first. They must come earlier in the list.
	After []string
	Run   func(context.Context, *Progress) error
}

// Graph runs steps concurrently. Each step starts as soon as the steps that it needs are done.
type Graph struct {
	steps  []Step
	onDone func(health.Step)

	mu       sync.Mutex
	progress []*Progress
}

// Progress is how a running step says what it waits for.
type Progress struct {
	graph   *Graph
	done    chan struct{}
	state   health.Step
	started time.Time
}

// NewGraph prepares one run of the steps. onDone is called each time a step is done.
func NewGraph(steps []Step, onDone func(health.Step)) (*Graph, error) {
	g := &Graph{steps: steps, onDone: onDone}
	for _, step := range steps {
		if g.find(step.Name) != nil {
			return nil, fmt.Errorf("there are two steps named %q", step.Name)
		}
		for _, name := range step.After {
			if g.find(name) == nil {
				return nil, fmt.Errorf("step %q needs %q, which does not stand before it", step.Name, name)
			}
		}
		g.progress = append(g.progress, &Progress{
			graph: g, done: make(chan struct{}), state: health.Step{Name: step.Name, State: health.StepPending},
		})
	}
	return g, nil
}

func (g *Graph) find(name string) *Progress {
	if i := slices.IndexFunc(g.progress, func(p *Progress) bool { return p.state.Name == name }); i >= 0 {
		return g.progress[i]
	}
	return nil
}

// Run returns when every step is done, or when a step has failed and the other steps have stopped.
func (g *Graph) Run(ctx context.Context) error {
	needs := make([][]*Progress, len(g.steps))
	for i, step := range g.steps {
		for _, name := range step.After {
			needs[i] = append(needs[i], g.find(name))
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, step := range g.steps {
		group.Go(func() error { return g.progress[i].run(ctx, step, needs[i]) })
	}
	return group.Wait()
}

func (p *Progress) run(ctx context.Context, step Step, needs []*Progress) error {
	for i, need := range needs {
		p.set(func() { p.state.WaitingFor = step.After[i] })
		select {
		case <-need.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// Check ctx again: select picks at random when a needed step is done and ctx has also ended.
	if err := ctx.Err(); err != nil {
		return err
	}
	p.set(func() { p.state.State, p.state.WaitingFor, p.started = health.StepRunning, "", time.Now() })
	if err := step.Run(ctx, p); err != nil {
		if ctx.Err() == nil {
			p.finish(health.StepFailed, err.Error())
		} else {
			// The step was cancelled and did not fail, so it is pending again.
			p.set(func() { p.state = health.Step{Name: step.Name, State: health.StepPending} })
		}
		return fmt.Errorf("%s: %w", step.Name, err)
	}
	p.graph.onDone(p.finish(health.StepDone, ""))
	close(p.done)
	return nil
}

func (p *Progress) finish(state health.StepState, detail string) (final health.Step) {
	p.set(func() {
		p.state = health.Step{Name: p.state.Name, State: state, Detail: detail, Seconds: time.Since(p.started).Seconds()}
		final = p.state
	})
	return final
}

func (p *Progress) set(change func()) {
	p.graph.mu.Lock()
	defer p.graph.mu.Unlock()
	change()
}

// Steps reports how far each step has come.
func (g *Graph) Steps() []health.Step {
	g.mu.Lock()
	defer g.mu.Unlock()
	steps := make([]health.Step, len(g.progress))
	for i, p := range g.progress {
		steps[i] = p.state
		if p.state.State == health.StepRunning {
			steps[i].Seconds = time.Since(p.started).Seconds()
		}
	}
	return steps
}

// Await calls try until try succeeds or ctx ends. Meanwhile the step shows what it waits for, and the last failure. Await has no time
// limit of its own, because giving up on a slow host would not help.
func (p *Progress) Await(ctx context.Context, what string, try func(context.Context) error) error {
	p.set(func() { p.state.WaitingFor, p.state.Detail = what, "" })
	return retry.Until(ctx, func(ctx context.Context) error {
		err := try(ctx)
		if err != nil {
			p.set(func() { p.state.Detail = err.Error() })
		} else {
			p.set(func() { p.state.WaitingFor, p.state.Detail = "", "" })
		}
		return err
	})
}
