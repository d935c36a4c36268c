package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// errNoPrevious is also a node's report of a failure. A rollback of the cluster passes over such a node.
var errNoPrevious = errors.New("there is no build to go back to: the node has not been upgraded, has gone back already, or has committed a minor upgrade")

// rolledBack is the message of a rollout that has been rolled back to its end.
const rolledBack = "it was rolled back"

func previousBuild(l layout.Layout) (string, error) {
	previous := launcher.Current(l).Previous
	if previous == "" {
		return "", errNoPrevious
	} else if err := launcher.Mend(l, previous); err != nil {
		return "", fmt.Errorf("the build %s cannot be used: %w", previous, err)
	}
	return previous, nil
}

// Rollback moves this node back to the build before its last upgrade, or all nodes that the cluster's last upgrade has moved.
func (m Mover) Rollback(ctx context.Context, cluster bool) error {
	if cluster {
		return m.rollbackCluster(ctx)
	} else if _, err := m.Record(); err != nil {
		return err
	} else if err := m.checkIdle(ctx); err != nil {
		return err
	}
	previous, err := previousBuild(m.Layout)
	if err != nil {
		return err
	}
	to, err := Probe(ctx, m.Layout, previous)
	if err != nil {
		return err
	} else if err := m.propose(ctx, to, "takes this node"); err != nil {
		return err
	}
	return m.move(ctx, to, launcher.Terms{})
}

func (m Mover) rollbackCluster(ctx context.Context) error {
	admin, err := membership.OpenAdmin(m.Layout)
	if err != nil {
		return err
	}
	defer admin.Close()
	contents, err := admin.Read(ctx)
	if err != nil {
		return err
	}
	build, moved := contents.Rollout.Build, running(contents)
	if own := launcher.Current(m.Layout); len(moved) == 0 {
		return errors.New("no node runs a build from `keelson upgrade --cluster`; `keelson rollback` takes one node back")
	} else if own.Build == build.ID && own.Previous == "" {
		return errors.New("this server has no build to go back to. After a minor upgrade's commit, only a restore leads back. If it joined after the upgrade, run this on another server")
	} else if err := m.Ask(fmt.Sprintf("takes every node that runs %s (build %s) back to the build before", build.Version, build.ID)); err != nil {
		return err
	}
	return m.Steer(ctx, admin, StartRollback)
}

// running names the nodes that run the rollout's build.
func running(c *store.Contents) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Nodes)), func(name string) bool { return c.Rollout.Phase == "" || c.Nodes[name].Runs.ID != c.Rollout.Build.ID })
}

// StartRollback turns the cluster's last rollout round. It leaves a rollback that is under way as it is.
func StartRollback(c *store.Contents, now time.Time) error {
	r := &c.Rollout
	if r.Phase == store.RollingBack {
		return nil
	}
	if r.Phase == store.Running {
		return errors.New("the upgrade is under way; end it first, with `keelson upgrade abort`")
	}
	// A node that a halted upgrade has cordoned only has to be uncordoned.
	maps.DeleteFunc(r.Active, func(_ string, step store.Step) bool { return !step.Cordoned })
	for name := range r.Active {
		r.Active[name] = store.Step{Stage: store.Finishing, Cordoned: true}
	}
	run(r, now)
	r.Phase = store.RollingBack
	return nil
}

// staysBehind reports whether a node has answered this rollback that it has no build to go back to.
func staysBehind(r store.Rollout, node store.Node) bool {
	return r.Phase == store.RollingBack && node.Failed == r.Attempt && node.Failure == errNoPrevious.Error()
}

// chooseBack picks whose turn it is: the agents, and then each server, so that no kubelet is ever ahead of an API server. No node has to
// be healthy first, because the build that it leaves may be why it is not.
func chooseBack(r *store.Rollout, all map[string]store.Node, now time.Time) {
	r.Active = map[string]store.Step{}
	for _, turn := range []struct {
		role clusterinfo.Role
		most int
	}{{clusterinfo.Agent, r.Batch}, {clusterinfo.Server, 1}} {
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if node := all[name]; len(r.Active) < turn.most && node.Role == turn.role && node.Runs.ID == r.Build.ID && !staysBehind(*r, node) {
				r.Active[name] = store.Step{Stage: store.Upgrading, Since: now}
			}
		}
		if len(r.Active) > 0 {
			return
		}
	}
	r.Phase, r.Message = store.Aborted, rolledBack
}

// reportRollback says how a rollback has ended.
func (m Mover) reportRollback(c *store.Contents) error {
	if c.Rollout.Message != rolledBack {
		return fmt.Errorf("%s\nRemove the cause, and run `keelson rollback --cluster` again", cmp.Or(c.Rollout.Message, "the rollback was aborted"))
	} else if left := running(c); len(left) > 0 {
		fmt.Fprintf(m.Out, "The cluster is rolled back. These nodes have never run another build, and stay on %s: %s.\n", c.Rollout.Build.Version, strings.Join(left, ", "))
	} else {
		fmt.Fprintf(m.Out, "The cluster is rolled back. No node runs %s (build %s) any more.\n", c.Rollout.Build.Version, c.Rollout.Build.ID)
	}
	return nil
}
