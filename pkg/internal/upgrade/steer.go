package upgrade

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/registry"
)

// How long a node may stay at a stage. Draining has the rollout's own limit.
const (
	healthLimit  = 5 * time.Minute
	upgradeLimit = 45 * time.Minute
)

// Nodes is what steering needs of the cluster.
type Nodes interface {
	// Fit says why a node, or for a server the control plane, is not well enough to go on.
	Fit(ctx context.Context, name string, server bool) error
	Cordoned(ctx context.Context, name string) (bool, error)
	Cordon(ctx context.Context, name string, on bool) error
	// Evict returns nil once the node's pods have left. It gives up soon, and is called again.
	Evict(ctx context.Context, name string) error
}

// Steer moves the cluster's rollout on by one stage, if it can. All its progress is in the registry, so any server can take over.
func Steer(ctx context.Context, book *registry.Registry, nodes Nodes, now time.Time) error {
	contents, err := book.Read(ctx)
	if err != nil {
		return err
	}
	next := contents.Rollout
	next.Active = maps.Clone(next.Active)
	switch {
	case next.Phase == registry.Aborted:
		maps.DeleteFunc(next.Active, func(name string, step registry.Step) bool {
			return !step.Cordoned || nodes.Cordon(ctx, name, false) == nil
		})
	case next.Phase != registry.Running:
	case len(next.Active) == 0:
		choose(&next, contents.Nodes, now)
	default:
		advance(ctx, &next, contents.Nodes, nodes, now)
	}
	if reflect.DeepEqual(next, contents.Rollout) {
		return nil
	}
	_, err = book.Update(ctx, func(c *registry.Contents) error {
		// A user's word comes first.
		if reflect.DeepEqual(c.Rollout, contents.Rollout) {
			c.Rollout = next
		}
		return nil
	})
	return err
}

func fits(r registry.Rollout, node registry.Node) bool {
	return node.Runs.Platform == "" || node.Runs.Platform == r.Build.Platform
}

// choose picks whose turn it is: each server, then each server's commit, then the agents.
func choose(r *registry.Rollout, all map[string]registry.Node, now time.Time) {
	pick := func(most int, commit bool, wanted func(registry.Node) bool) bool {
		r.Active = map[string]registry.Step{}
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if node := all[name]; len(r.Active) < most && fits(*r, node) && wanted(node) {
				r.Active[name] = registry.Step{Stage: registry.Checking, Since: now, Commit: commit}
			}
		}
		return len(r.Active) > 0
	}
	switch {
	case pick(1, false, func(n registry.Node) bool { return n.Role == cluster.Server && n.Runs.ID != r.Build.ID }):
	case pick(1, true, func(n registry.Node) bool { return n.Runs.Held != "" }):
		if !r.Commit {
			r.Phase, r.Active = registry.AwaitingCommit, nil
		}
	case pick(r.Batch, false, func(n registry.Node) bool { return n.Runs.ID != r.Build.ID }):
	default:
		r.Phase = registry.Done
	}
}

func advance(ctx context.Context, r *registry.Rollout, all map[string]registry.Node, nodes Nodes, now time.Time) {
	maps.DeleteFunc(r.Active, func(name string, _ registry.Step) bool { return all[name].Name == "" })
	names := slices.Sorted(maps.Keys(r.Active))
	steps, waits := make([]registry.Step, len(names)), make([]error, len(names))
	var taking sync.WaitGroup
	for i, name := range names {
		taking.Go(func() { steps[i], waits[i] = take(ctx, *r, all[name], nodes) })
	}
	taking.Wait()
	for i, name := range names {
		step := steps[i]
		limit := cmp.Or(map[registry.Stage]time.Duration{registry.Draining: r.Drain, registry.Upgrading: upgradeLimit}[step.Stage], healthLimit)
		if waits[i] == nil {
			step.Since, step.Waiting = now, ""
		} else if step.Waiting = waits[i].Error(); all[name].Failed == r.Attempt {
			r.Phase, r.Message = registry.Halted, name+" has failed: "+all[name].Failure
		} else if now.Sub(step.Since) > limit {
			r.Phase, r.Message = registry.Halted, fmt.Sprintf("%s has been at the stage %s for %s: %s", name, step.Stage, limit, step.Waiting)
		}
		if r.Active[name] = step; step.Stage == "" {
			delete(r.Active, name)
		}
	}
}

// take returns a node's next step, which has no stage when it is done; or the same one, and what it waits for.
func take(ctx context.Context, r registry.Rollout, node registry.Node, nodes Nodes) (_ registry.Step, err error) {
	step, server := r.Active[node.Name], node.Role == cluster.Server
	next := step
	switch step.Stage {
	case registry.Checking:
		if next.Stage, err = registry.Upgrading, nodes.Fit(ctx, node.Name, server); err == nil && r.Drain > 0 {
			var was bool
			was, err = nodes.Cordoned(ctx, node.Name)
			next.Stage, next.Cordoned = registry.Draining, !was
		}
	case registry.Draining:
		if next.Stage, err = registry.Upgrading, nodes.Cordon(ctx, node.Name, true); err == nil {
			err = nodes.Evict(ctx, node.Name)
		}
	case registry.Upgrading:
		if next.Stage = registry.Finishing; node.Runs.ID != r.Build.ID || step.Commit && node.Runs.Held != "" {
			err = errors.New("it has yet to come up with the new build")
		}
	default:
		if next.Stage, err = "", nodes.Fit(ctx, node.Name, server); err == nil && step.Cordoned {
			err = nodes.Cordon(ctx, node.Name, false)
		}
	}
	if err != nil {
		return step, err
	}
	return next, nil
}

// Start begins a rollout.
func Start(c *registry.Contents, rollout registry.Rollout, now time.Time) error {
	if old := c.Rollout; old.Phase == registry.Running || len(old.Active) > 0 {
		return fmt.Errorf("the upgrade to %s is not over; see `keelson upgrade status`, and `keelson upgrade resume` or `abort`", old.Build.Version)
	}
	c.Rollout, c.Rollout.Started = rollout, now
	run(&c.Rollout, now)
	return nil
}

func run(r *registry.Rollout, now time.Time) {
	r.Phase, r.Message, r.Attempt = registry.Running, "", rand.Text()
	for name, step := range r.Active {
		step.Since = now
		r.Active[name] = step
	}
}

// Resume has a rollout that has halted try again where it stopped.
func Resume(c *registry.Contents, now time.Time) error {
	switch c.Rollout.Phase {
	case registry.Halted:
		run(&c.Rollout, now)
	case registry.AwaitingCommit:
		return errors.New("the upgrade waits for `keelson upgrade commit`")
	case registry.Running:
	default:
		return errors.New("there is no upgrade of the cluster to resume; start one with `keelson upgrade --cluster`")
	}
	return nil
}

// Commit lets a rollout take the second step of a minor upgrade.
func Commit(c *registry.Contents, now time.Time) error {
	if c.Rollout.Phase != registry.AwaitingCommit {
		return errors.New("the cluster's upgrade is not ready for that; see `keelson upgrade status`")
	}
	c.Rollout.Commit = true
	run(&c.Rollout, now)
	return nil
}

// Abort ends a rollout. Each node stays on the build that it has, and one that has begun to move finishes that.
func Abort(c *registry.Contents, _ time.Time) error {
	if !c.Rollout.Busy() {
		return errors.New("there is no upgrade of the cluster to abort")
	}
	c.Rollout.Phase = registry.Aborted
	return nil
}
