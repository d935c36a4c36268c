package node

import (
	"context"
	"maps"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/disk"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// The background tasks of a server.

func (t *tasks) revive(ctx context.Context, r *run) error { return t.reviver.Sync(ctx, r.runner) }

func (t *tasks) tidy(ctx context.Context, r *run) error {
	if cluster := r.cluster(); cluster != nil {
		return t.janitor.Tidy(ctx, cluster, r.clients.cluster.Finish)
	}
	return nil
}

func followRestore(ctx context.Context, r *run) error {
	restart, err := r.restores().Sync(ctx)
	if restart {
		r.shared.requests.restartSupervisor()
	}
	return r.shared.requests.stopIfRemoved(err)
}

// keepEtcdsRoom looks every second while the disk is nearly full, and otherwise seldom.
func keepEtcdsRoom() func(context.Context, *run) error {
	var (
		reserve disk.Reserve
		next    time.Time
		outcome error
	)
	return func(_ context.Context, r *run) error {
		if time.Now().Before(next) || !r.state.Record().Created {
			return outcome
		}
		reserve.Data, reserve.Dir = r.in.Layout.EtcdDataDir, r.in.Layout.EtcdReserveDir
		var low bool
		if low, outcome = reserve.Keep(time.Now(), r.shared.children.State(component.Etcd).Unstable); !low {
			next = time.Now().Add(pollInterval)
		}
		return outcome
	}
}

func warnOfHalt(_ context.Context, _ *run, contents *store.Contents) error {
	return upgrade.Halted(contents.Rollout)
}

// saveOnSchedule needs nothing but etcd.
func (t *tasks) saveOnSchedule(ctx context.Context, r *run) error {
	const longestStart = 30 * time.Second // for which a start has the host to itself
	_, phase := t.current()
	job := r.snapshots().ScheduledJob(r.in.Layout, r.in.Record.NodeName, r.backups)
	job.Ready = (phase != health.Starting || time.Since(t.started) >= longestStart) && r.state.Record().Created && r.shared.children.State(component.Etcd).PID != 0
	return t.schedule.Sync(ctx, job, time.Now())
}

func (t *tasks) defragment(ctx context.Context, r *run, contents *store.Contents) error {
	return t.defragmenter.Sync(ctx, r.clients.cluster.Etcd, r.in.Layout.EtcdDataDir, contents.View().Servers, r.restartLock())
}

func shareSecrets(ctx context.Context, r *run, contents *store.Contents) error {
	return r.secrets().ShareSecrets(ctx, contents)
}

func keepKeys(ctx context.Context, r *run, contents *store.Contents) error {
	keeper := r.secrets()
	if err := keeper.ReportKeyring(ctx, contents); err != nil {
		return err
	}
	// With another profile than the cluster's, the server would steer the wrong way.
	if r.in.PlannedFor(contents.View()) && maps.Equal(r.in.Settings, contents.Settings) {
		if err := keeper.AdvanceKeyring(ctx, contents, r.desired.Input.ProfileContext(), r.in.Shared); err != nil {
			return err
		}
	}
	// No event tells that the API server has loaded its file, or that this server has come to lead.
	if keeper.Server.Owes(contents) || contents.Keyring.Stage != "" {
		return controller.ErrPending
	}
	return nil
}
