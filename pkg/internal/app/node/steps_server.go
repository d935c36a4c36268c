package node

import (
	"context"
	"errors"
	"slices"

	"keelson.dev/keelson/pkg/internal/cluster/fastboot"
	"keelson.dev/keelson/pkg/internal/cluster/learner"
	"keelson.dev/keelson/pkg/internal/cluster/operator"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/lifecycle/runner"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/ops/nodeshell"
)

// The steps that give a server its place in etcd and in the cluster, and start its control plane.

func holdForRestore(ctx context.Context, r *run, progress *supervise.Progress) error {
	if !r.in.Record.Created || r.shared.children.State(component.Etcd).PID != 0 {
		return nil
	}
	return progress.Await(ctx, "the other servers to say whether the cluster was restored", r.restores().MayStartEtcd)
}

func startEtcd(ctx context.Context, r *run, progress *supervise.Progress) (err error) {
	record, member := r.in.Record, runner.Etcd{Runner: r.runner, State: r.state}
	switch {
	case record.Created:
		err = member.Resume(ctx)
	case record.Joins():
		err = learner.Joiner{
			Cluster: r.clients.nodeAPI, Member: member, Await: progress.Await, Log: r.shared.log,
			Begun: record.Join.EtcdPeers != "" && nodestate.HasEtcdData(r.in.Layout),
		}.Join(ctx)
	default:
		if err = member.Clear(ctx); err == nil {
			err = member.Resume(ctx)
		}
	}
	if err != nil {
		return err
	} else if err := r.runner.Await(ctx, progress, component.Etcd); err != nil {
		return err
	}
	if err := progress.Await(ctx, "etcd to take its peer address", bounded(func(ctx context.Context) error {
		return r.clients.cluster.Etcd.SetPeerURL(ctx, layout.URL(record.Address, layout.EtcdPeerPort))
	})); err != nil {
		return err
	}
	// From here on etcd's data is the cluster's, and is never set aside.
	return r.state.Update(func(record *nodestate.Record) { record.Created = true })
}

// takePlace enters the server in the cluster's store, and waits until it runs with the cluster's settings and secrets.
func takePlace(ctx context.Context, r *run, progress *supervise.Progress) error {
	chosen, err := r.in.ChosenTokens(r.desired.Input.Secrets.CA())
	if err != nil {
		return err
	}
	if err := progress.Await(ctx, "the cluster to record this server", bounded(func(ctx context.Context) error {
		return r.member().Register(ctx, chosen, len(r.change.keys) > 0)
	})); err != nil {
		return err
	}
	var contents *store.Contents
	if err := progress.Await(ctx, "the secrets that the servers share", func(ctx context.Context) (err error) {
		contents, err = r.secrets().Exchange(ctx)
		return err
	}); err != nil {
		return err
	}
	// The API server must not start without the tombstones that were written while this server was away.
	if err := r.remember(ctx, contents.View()); err != nil {
		return err
	}
	// With outdated settings it would undo another server's change. The node plans again, and that ends this run.
	if !r.in.PlannedFor(contents.View()) {
		r.shared.requests.replan(settingsChanged())
	}
	return progress.Await(ctx, "the node to take the cluster's settings", func(context.Context) error {
		if !r.in.PlannedFor(r.state.View()) {
			return errors.New("they have changed")
		}
		return nil
	})
}

func startStaticPods(ctx context.Context, r *run, progress *supervise.Progress) error {
	return r.runner.StartStaticPods(ctx, progress)
}

// giveHeadStart is only for a lone server. Among several, another leads meanwhile.
func giveHeadStart(ctx context.Context, r *run, _ *supervise.Progress) error {
	if pods := r.desired.Target.StaticPods; len(r.in.View.Servers) < 2 && !r.in.Record.Joins() {
		fastboot.Server{
			API: r.clients.api, Runtime: r.shared.runtime, NewCluster: !r.in.Record.Created, APIServerManifest: pods[component.APIServer].File.Content,
			Leaders: slices.DeleteFunc([]string{component.ControllerManager, component.Scheduler}, func(name string) bool { return pods[name].Revision == "" }),
		}.Help(ctx)
	}
	return nil
}

func forgetFormerNodes(ctx context.Context, r *run, progress *supervise.Progress) error {
	if r.in.View.Branch == 0 {
		return nil
	}
	return progress.Await(ctx, "the former cluster's nodes to be forgotten", bounded(func(ctx context.Context) error {
		return restore.ForgetFormerNodes(ctx, r.clients.cluster.Store, r.clients.api, r.in.Record.NodeName)
	}))
}

// startOperator runs the operator until the run is halted.
func startOperator(_ context.Context, r *run, _ *supervise.Progress) error {
	if !r.desired.Input.Operator() {
		return nil
	}
	server := &operator.Operator{
		Node: r.in.Record.NodeName, API: r.clients.api, Store: r.clients.cluster.Store, Log: r.shared.log,
		DisableDefaultTokens: r.desired.Input.Profile().DisableDefaultTokens, Upgrades: upgrade.Loop(r.clients.cluster), Shells: nodeshell.Reap(r.clients.api),
		Report: func(job string, err error) {
			r.shared.board.Note(health.Problem{Code: health.OperatorCode(job), Severity: health.Warning}, "the operator cannot look after "+job, err)
		},
	}
	r.lasting.Go(func() { server.Run(r.life) })
	return nil
}
