// Package runner starts the components of one plan, and checks their health by their descriptors.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// checkTimeout bounds one health check.
const checkTimeout = 5 * time.Second

// Runner runs a plan's children and static pods.
type Runner struct {
	Desired  *apply.Desired
	Children *supervise.Supervisor
	Runtime  *cri.Runtime
	Probe    component.Prober
	// More are the checks of what is no component, such as the Node. They come after the components'.
	More []Check
}

// Check is the way to see whether one part of the node works.
type Check struct {
	Name string
	// Needs names the parts whose failure would explain this one's. They stand earlier in the list.
	Needs []string
	Run   func(context.Context) (health.Component, error)
}

// Look runs the check within a time limit.
func (c Check) Look(ctx context.Context) (health.Component, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	found, err := c.Run(ctx)
	if found.Name, found.Healthy = c.Name, err == nil; err != nil {
		found.Detail = err.Error()
	}
	return found, err
}

// Checks lists the checks of all that this node runs.
func (r *Runner) Checks() []Check { return append(r.ComponentChecks(), r.More...) }

// ComponentChecks is Checks without More.
func (r *Runner) ComponentChecks() (all []Check) {
	input := &r.Desired.Input
	for _, c := range input.Components {
		check := func(ctx context.Context) error { return c.Check(ctx, *input, r.Probe) }
		add := func(run func(context.Context) (health.Component, error)) {
			all = append(all, Check{c.Name, c.Needs, run})
		}
		if _, isPod := r.Desired.Target.StaticPods[c.Name]; isPod {
			add(func(ctx context.Context) (health.Component, error) { return r.LookAtStaticPod(ctx, c.Name, check) })
		} else if _, isChild := r.Desired.Target.Processes[c.Name]; isChild {
			add(func(ctx context.Context) (health.Component, error) {
				err := r.Children.Explain(c.Name, check(ctx))
				state := r.Children.State(c.Name)
				return health.Component{PID: state.PID, Restarts: state.Restarts}, err
			})
		} else if c.Name == component.Containerd {
			// Pods depend on a containerd of the user's own as much as on the node's.
			add(func(ctx context.Context) (_ health.Component, err error) {
				if err = check(ctx); err != nil {
					err = fmt.Errorf("%w; it is your own, at %s", err, input.Config.RuntimeEndpoint)
				}
				return health.Component{}, err
			})
		}
	}
	return all
}

// LookAtAll runs every check at once.
func (r *Runner) LookAtAll(ctx context.Context) []health.Component {
	checks := r.Checks()
	found := make([]health.Component, len(checks))
	var looks sync.WaitGroup
	for i, check := range checks {
		looks.Go(func() { found[i], _ = check.Look(ctx) })
	}
	looks.Wait()
	blame(checks, found)
	return found
}

// blame replaces the symptoms of each component with the root cause among those that it needs.
func blame(checks []Check, found []health.Component) {
	for i, c := range checks {
		for _, other := range found[:i] {
			if !found[i].Healthy && !other.Healthy && slices.Contains(c.Needs, other.Name) {
				found[i].Cause, found[i].Detail = cmp.Or(other.Cause, other.Name), ""
				break
			}
		}
	}
}

// Warnings collects what the running components say is wrong, short of a failure.
func (r *Runner) Warnings(ctx context.Context) (problems health.Problems) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, c := range r.Desired.Input.Components {
		if c.Warnings != nil && r.Desired.Input.Wants(c) {
			problems = append(problems, c.Warnings(ctx, r.Probe)...)
		}
	}
	return problems
}

// LookAtStaticPod checks the pod of the planned revision, so that an answer from the pod that it replaces does not count.
func (r *Runner) LookAtStaticPod(ctx context.Context, name string, check func(context.Context) error) (health.Component, error) {
	container, err := r.Runtime.SystemContainer(ctx,
		map[string]string{"component": name}, map[string]string{render.RevisionAnnotation: r.Desired.Target.StaticPods[name].Revision})
	if err != nil {
		return health.Component{}, err
	}
	if err = errors.New("its container is not running"); container.Running {
		err = check(ctx)
	}
	if err != nil && container.Crash != nil {
		err = container.Crash
	}
	return health.Component{Container: container.ID, Restarts: container.Restarts}, err
}

// Ensure runs a child as planned, or stops it if the plan does not have it. It does not wait.
func (r *Runner) Ensure(ctx context.Context, name string) error {
	if spec, planned := r.Desired.Target.Processes[name]; planned {
		return r.Children.Ensure(ctx, spec)
	}
	return r.Children.Stop(ctx, name)
}

// Start is Ensure and then Await.
func (r *Runner) Start(ctx context.Context, progress *supervise.Progress, name string) error {
	if err := r.Ensure(ctx, name); err != nil {
		return err
	}
	return r.Await(ctx, progress, name)
}

// Await waits until a part is healthy, by the same check as `keelson status`. It returns at once for a component that the node
// does not want, and fails for a name that it does not know.
func (r *Runner) Await(ctx context.Context, progress *supervise.Progress, name string) error {
	for _, check := range r.Checks() {
		if check.Name == name {
			return progress.Await(ctx, name+" to be healthy", func(ctx context.Context) error {
				_, err := check.Look(ctx)
				return err
			})
		}
	}
	if !slices.ContainsFunc(r.Desired.Input.Components, func(c render.Component) bool { return c.Name == name }) {
		return fmt.Errorf("there is no component named %q", name)
	}
	return nil
}

// Restart ends a child or a static pod, which is then started again.
func (r *Runner) Restart(ctx context.Context, name string, log *slog.Logger) error {
	const graceSeconds = 30
	_, isChild := r.Desired.Target.Processes[name]
	_, isPod := r.Desired.Target.StaticPods[name]
	if !isChild && !isPod {
		return fmt.Errorf("this node does not run %s; `keelson status` lists what it does", name)
	}
	if log.Info("restarting " + name + ", as asked"); isChild {
		return r.Children.Restart(ctx, name)
	} else if err := r.Runtime.StopStatic(ctx, name, graceSeconds); err != nil {
		return err
	}
	return r.Runtime.SkipBackOff(ctx, name)
}
