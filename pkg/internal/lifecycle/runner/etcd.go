package runner

import (
	"context"
	"fmt"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

// Etcd is a server's own member, as a process and its data. It is the learner.Member of a server that joins.
type Etcd struct {
	Runner *Runner
	State  *nodestate.Live
}

// Resume runs etcd as planned.
func (e Etcd) Resume(ctx context.Context) error {
	return e.run(ctx, e.Runner.Desired.Target.Processes[component.Etcd])
}

// Clear stops etcd, and sets aside the data of a first boot or a join that did not finish.
func (e Etcd) Clear(ctx context.Context) error {
	if err := e.Stop(ctx); err != nil {
		return err
	}
	return nodestate.SetAsideUnfinishedEtcd(e.Runner.Desired.Input.Layout)
}

// StartEmpty runs etcd as a new member among these peers.
func (e Etcd) StartEmpty(ctx context.Context, peers string) error {
	if err := e.Clear(ctx); err != nil {
		return err
	}
	// The record has them, so that later plans have the same arguments and restart nothing.
	if err := e.State.Update(func(r *nodestate.Record) { r.Join.EtcdPeers = peers }); err != nil {
		return err
	}
	return e.run(ctx, e.Runner.Desired.EtcdAmong(peers))
}

// Stop ends the process.
func (e Etcd) Stop(ctx context.Context) error { return e.Runner.Children.Stop(ctx, component.Etcd) }

// Explain adds to an error how the process has failed, if it has.
func (e Etcd) Explain(err error) error { return e.Runner.Children.Explain(component.Etcd, err) }

// run first gives etcd's data to the user that it is to run as. That cannot be done while it runs.
func (e Etcd) run(ctx context.Context, spec supervise.Spec) error {
	l := e.Runner.Desired.Input.Layout
	children, _ := supervise.Children(l.ChildrenDir)
	if running := children[component.Etcd]; running.PID == 0 || running.Spec.User != spec.User {
		if err := e.Stop(ctx); err != nil {
			return err
		} else if err := sysuser.Give(l.EtcdDataDir, spec.User); err != nil {
			return fmt.Errorf("give etcd its data: %w", err)
		}
	}
	return e.Runner.Children.Ensure(ctx, spec)
}
