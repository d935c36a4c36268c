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

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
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
func Steer(ctx context.Context, book *store.Store, nodes Nodes, now time.Time) error {
	contents, err := book.Read(ctx)
	if err != nil {
		return err
	}
	next := contents.Rollout
	next.Active = maps.Clone(next.Active)
	switch {
	case next.Phase == store.Aborted:
		maps.DeleteFunc(next.Active, func(name string, step store.Step) bool {
			return !step.Cordoned || nodes.Cordon(ctx, name, false) == nil
		})
	case !next.Moves():
	case len(next.Active) == 0 && next.Phase == store.RollingBack:
		chooseBack(&next, contents.Nodes, now)
	case len(next.Active) == 0:
		choose(&next, contents.Nodes, now)
	default:
		advance(ctx, &next, contents.Nodes, nodes, now)
	}
	if reflect.DeepEqual(next, contents.Rollout) {
		return nil
	}
	_, err = book.Update(ctx, func(c *store.Contents) error {
		// A user's word comes first.
		if reflect.DeepEqual(c.Rollout, contents.Rollout) {
			c.Rollout = next
		}
		return nil
	})
	return err
}

func fits(r store.Rollout, node store.Node) bool {
	return node.Runs.Platform == "" || node.Runs.Platform == r.Build.Platform
}

// choose picks whose turn it is: each server, then each server's commit, then the agents.
func choose(r *store.Rollout, all map[string]store.Node, now time.Time) {
	pick := func(most int, commit bool, wanted func(store.Node) bool) bool {
		r.Active = map[string]store.Step{}
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if node := all[name]; len(r.Active) < most && fits(*r, node) && wanted(node) {
				r.Active[name] = store.Step{Stage: store.Checking, Since: now, Commit: commit}
			}
		}
		return len(r.Active) > 0
	}
	switch {
	case pick(1, false, func(n store.Node) bool { return n.Role == clusterinfo.Server && n.Runs.ID != r.Build.ID }):
	case pick(1, true, func(n store.Node) bool { return n.Runs.Held != "" }):
		if !r.Commit {
			r.Phase, r.Active = store.AwaitingCommit, nil
		}
	case pick(r.Batch, false, func(n store.Node) bool { return n.Runs.ID != r.Build.ID }):
	default:
		r.Phase = store.Done
	}
}

func advance(ctx context.Context, r *store.Rollout, all map[string]store.Node, nodes Nodes, now time.Time) {
	maps.DeleteFunc(r.Active, func(name string, _ store.Step) bool { return all[name].Name == "" })
	names := slices.Sorted(maps.Keys(r.Active))
	steps, waits := make([]store.Step, len(names)), make([]error, len(names))
	var taking sync.WaitGroup
	for i, name := range names {
		taking.Go(func() { steps[i], waits[i] = take(ctx, *r, all[name], nodes) })
	}
	taking.Wait()
	back := r.Phase == store.RollingBack
	for i, name := range names {
		step := steps[i]
		limit := cmp.Or(map[store.Stage]time.Duration{store.Draining: r.Drain, store.Upgrading: upgradeLimit}[step.Stage], healthLimit)
		if waits[i] == nil {
			step.Since, step.Waiting = now, ""
		} else if step.Waiting = waits[i].Error(); all[name].Failed == r.Attempt {
			r.Phase, r.Message = store.Halted, name+" has failed: "+all[name].Failure
		} else if now.Sub(step.Since) > limit {
			r.Phase, r.Message = store.Halted, fmt.Sprintf("%s has been at the stage %s for %s: %s", name, step.Stage, limit, step.Waiting)
		}
		if r.Active[name] = step; step.Stage == "" {
			delete(r.Active, name)
		}
	}
	// Halted would offer `upgrade resume`, which goes forward.
	if back && r.Phase == store.Halted {
		r.Phase, r.Message = store.Aborted, "its rollback has stopped: "+r.Message
	}
}

// take returns a node's next step, which has no stage when it is done; or the same one, and what it waits for.
func take(ctx context.Context, r store.Rollout, node store.Node, nodes Nodes) (_ store.Step, err error) {
	step, server := r.Active[node.Name], node.Role == clusterinfo.Server
	next := step
	switch step.Stage {
	case store.Checking:
		if next.Stage, err = store.Upgrading, nodes.Fit(ctx, node.Name, server); err == nil && r.Drain > 0 {
			var was bool
			was, err = nodes.Cordoned(ctx, node.Name)
			next.Stage, next.Cordoned = store.Draining, !was
		}
	case store.Draining:
		if next.Stage, err = store.Upgrading, nodes.Cordon(ctx, node.Name, true); err == nil {
			err = nodes.Evict(ctx, node.Name)
		}
	case store.Upgrading:
		if next.Stage = store.Finishing; r.Phase == store.RollingBack {
			if node.Runs.ID == r.Build.ID && !staysBehind(r, node) {
				err = errors.New("waiting for the node to start with the earlier build")
			}
		} else if node.Runs.ID != r.Build.ID || step.Commit && node.Runs.Held != "" {
			err = errors.New("waiting for the node to start with the new build")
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
func Start(c *store.Contents, rollout store.Rollout, now time.Time) error {
	if old := c.Rollout; old.Moves() || len(old.Active) > 0 {
		return fmt.Errorf("the upgrade to %s is not over; see `keelson upgrade status`, and `keelson upgrade resume` or `abort`", old.Build.Version)
	}
	c.Rollout, c.Rollout.Started = rollout, now
	run(&c.Rollout, now)
	return nil
}

func run(r *store.Rollout, now time.Time) {
	r.Phase, r.Message, r.Attempt = store.Running, "", rand.Text()
	for name, step := range r.Active {
		step.Since = now
		r.Active[name] = step
	}
}

// Resume has a rollout that has halted try again where it stopped.
func Resume(c *store.Contents, now time.Time) error {
	switch c.Rollout.Phase {
	case store.Halted:
		run(&c.Rollout, now)
	case store.AwaitingCommit:
		return errors.New("the upgrade waits for `keelson upgrade commit`")
	case store.RollingBack:
		return errors.New("the upgrade is being rolled back; `keelson rollback --cluster` goes on with that")
	case store.Running:
	default:
		return errors.New("there is no upgrade of the cluster to resume; start one with `keelson upgrade --cluster`")
	}
	return nil
}

// Commit lets a rollout take the second step of a minor upgrade.
func Commit(c *store.Contents, now time.Time) error {
	if c.Rollout.Phase != store.AwaitingCommit {
		return errors.New("the cluster's upgrade is not ready for that; see `keelson upgrade status`")
	}
	c.Rollout.Commit = true
	run(&c.Rollout, now)
	return nil
}

// Abort ends a rollout. Each node stays on the build that it has, and one that has begun to move finishes that.
func Abort(c *store.Contents, _ time.Time) error {
	if !c.Rollout.Busy() {
		return errors.New("there is no upgrade of the cluster to abort")
	}
	c.Rollout.Phase = store.Aborted
	return nil
}
