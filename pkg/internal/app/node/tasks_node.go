package node

import (
	"context"
	"errors"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/diagnose"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// The background tasks of every node.

func rotateLogs(_ context.Context, r *run) error {
	return supervise.RotateLogs(r.in.Layout.LogDir, supervise.MaxLogSize)
}

func (t *tasks) forwardLogs(ctx context.Context, _ *run) error { return t.journal.Forward(ctx) }

func keepNetwork(ctx context.Context, r *run) error { return setUpNetwork(ctx, r, nil) }

func syncArchives(ctx context.Context, r *run) error {
	if err := r.shared.archives.Sync(ctx); err != nil {
		return err
	} else if failures := r.shared.archives.Failures(); len(failures) > 0 {
		return errors.New(strings.Join(failures, "\n"))
	}
	return nil
}

func (t *tasks) keepImported(ctx context.Context, r *run) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	t.imported.Store, t.imported.Layout, t.imported.Log = r.shared.archives.Store, r.in.Layout, r.shared.log
	t.imported.WithoutKubelet = func(ctx context.Context, change func() error) error {
		return r.shared.children.RestartAround(ctx, component.Kubelet, change)
	}
	return t.imported.Sync(ctx, func() bool { return r.ended() && r.shared.runtime.Check(ctx) == nil })
}

func (t *tasks) watchDisks(ctx context.Context, r *run) error { return t.disks.Look(ctx, r.in.Layout) }

func (t *tasks) watchHost(_ context.Context, r *run) error {
	changed, err := t.host.Changed(r.in.Facts, r.in.Record.Addresses(), r.in.Config.Spec.ResolvConf)
	if changed {
		r.shared.requests.replan(hostChanged())
	}
	return err
}

// renew always asks to be run again, since no event tells that time has passed or that the clock was set.
func (t *tasks) renew(ctx context.Context, r *run) error {
	t.renewal.Sync(ctx, r.in.Layout, r.planned.RenewalDue(), r.restartLock(), func() { r.shared.requests.replan(renewalDue()) })
	return controller.ErrPending
}

func checkAuthorities(_ context.Context, r *run) error {
	return membership.CheckAuthorities(r.in.Layout)
}

func (t *tasks) takePartInUpgrade(ctx context.Context, r *run) error {
	if _, phase := t.current(); phase != health.Running {
		return nil // a change of phase is an event
	}
	in := r.in
	return t.upgrades.Sync(ctx, upgrade.Host{
		Runs: upgrade.BuildOf(in.Build.Info, in.Held()), Metadata: in.Origin, Trial: launcher.Latest(in.Layout), View: r.state.View(),
		Restart: r.shared.requests.restartSupervisor, Log: r.shared.log,
		Report: func(ctx context.Context, report store.Report) (store.UpgradeRequest, error) {
			if in.IsServer() {
				return r.clients.cluster.Store.Report(ctx, in.Key.ID, report)
			}
			return r.clients.nodeAPI.Report(ctx, report)
		},
		Prepare: func(ctx context.Context, order store.UpgradeRequest) error {
			return upgrade.PrepareOrder(ctx, in.Layout, order, r.clients.nodeAPI, r.shared.log)
		},
	})
}

// findDamage looks into the log of a child that keeps failing, for signs of a damaged database.
func findDamage(ctx context.Context, r *run) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, name := range []string{component.Etcd, component.Containerd} {
		// containerd may also stay up, without the plugin that Kubernetes talks to.
		if child := r.shared.children.State(name); child.Unstable || name == component.Containerd && child.PID != 0 && r.shared.runtime.Check(ctx) != nil {
			if problems := diagnose.Damage(r.in.Layout, name); len(problems) > 0 {
				return problems
			}
		}
	}
	return nil
}

// followCluster learns of servers, settings and tombstones, and of the node's own removal.
func (t *tasks) followCluster(ctx context.Context, r *run) (err error) {
	var (
		view    clusterinfo.View
		watched bool
	)
	if r.in.IsServer() {
		view, watched, err = r.member().FetchView(ctx, r.clients.nodeAPI)
	} else {
		view, err = r.clients.nodeAPI.FollowAnywhere(ctx, r.in.Record.Addresses(), r.state.View())
	}
	if err != nil {
		return r.shared.requests.stopIfRemoved(err)
	} else if err := r.remember(ctx, view); err != nil {
		return err
	} else if order, _, _ := backup.LoadPending(r.in.Layout); order.Task == backup.RestartAll {
		r.shared.requests.restartSupervisor()
		return nil
	}
	// A server reports this while it still has the restart lock, so that the next server knows.
	if halt, owed := r.in.Memory.Halt(r.in.Record.NodeName, view); owed && r.in.IsServer() {
		if err := r.member().Halt(ctx, halt); err != nil {
			return err
		}
	}
	err = t.follower.Sync(ctx, membership.Node{
		Name: r.in.Record.NodeName, PlannedFor: r.in.PlannedFor, Restarts: r.in.Restarts, Lock: r.restartLock(),
		Replan: func() { r.shared.requests.replan(settingsChanged()) },
		Settled: func() bool {
			_, phase := t.current()
			return phase == health.Running && r.isDone(stepChanges) && !r.planned.RenewalDue() && !t.defragmenter.Busy()
		},
	}, view)
	if err == nil && !watched {
		return controller.ErrPending
	}
	return err
}

func (t *tasks) takeNodeSettings(ctx context.Context, r *run) error {
	view := r.state.View()
	from := trial.Source{Wanted: view.NodeSettings, Epoch: view.Epoch, Exchange: r.clients.nodeAPI.ExchangeSettings}
	if r.in.IsServer() {
		book := r.clients.cluster.Store
		contents := book.Last()
		if contents == nil || !r.reached(stepMembership) {
			return controller.ErrPending
		}
		from.Wanted = contents.WantedOf(contents.Nodes[r.in.Record.NodeName])
		from.Exchange = func(ctx context.Context, report clusterinfo.SettingsReport) (*[]config.NodeSetting, error) {
			return book.ExchangeSettings(ctx, r.in.Key.ID, report, r.desired.Input.Secrets)
		}
	}
	if r.shared.onTrial { // one trial at a time
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := t.settings.Sync(ctx, r.in.Memory, from, func() { r.shared.requests.replan(nodeSettingsChanged()) })
	if errors.Is(err, nodeapi.ErrUnavailable) || ctx.Err() != nil {
		return controller.ErrPending // the node reports it as a failure of etcd, or of following the cluster
	}
	return err
}
