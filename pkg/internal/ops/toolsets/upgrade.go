package toolsets

import (
	"context"
	"errors"
	"io"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/ops/operation"
)

type upgradeInput struct {
	Build   string `json:"build" jsonschema:"the new build: a file on this host, or a URL"`
	SHA256  string `json:"sha256,omitempty" jsonschema:"the file's checksum, unless FILE.sha256 is beside it"`
	DryRun  bool   `json:"dryRun,omitempty" jsonschema:"check the binary and show what would change; change nothing"`
	Cluster bool   `json:"cluster,omitempty" jsonschema:"upgrade every node: the servers one by one, then the agents"`
	Batch   int    `json:"batch,omitempty" jsonschema:"with cluster: so many agents at a time (default: 1)"`
	Drain   bool   `json:"drain,omitempty" jsonschema:"with cluster: first evict each node's pods, for up to ten minutes"`
}

func startUpgrade(ctx context.Context, c control.Caller, in upgradeInput) error {
	request := upgrade.Request{From: in.Build, SHA256: in.SHA256, DryRun: in.DryRun}
	switch {
	case in.Batch < 0:
		return errors.New("batch must be more than 0")
	case in.Cluster:
		if request.Rollout = (&store.Rollout{Batch: max(in.Batch, 1)}); in.Drain {
			request.Rollout.Drain = 10 * time.Minute
		}
	case in.Batch != 0 || in.Drain:
		return errors.New("batch and drain need cluster")
	}
	return upgrade.Mover{Caller: c}.Upgrade(ctx, request)
}

type rollbackInput struct {
	Cluster bool `json:"cluster,omitempty" jsonschema:"undo the cluster's last upgrade: the agents first, then the servers one by one"`
}

func upgrades(r *operation.Registrar) {
	add(r, "start", "move this node, or the whole cluster, to another build", operation.Destructive, startUpgrade)
	add(r, "rollback", "move this node, or the whole cluster, back to the build before its last upgrade", operation.Destructive,
		func(ctx context.Context, c control.Caller, in rollbackInput) error {
			return upgrade.Mover{Caller: c}.Rollback(ctx, in.Cluster)
		})
	addAsAdmin(r, "commit", "take the second step of a minor upgrade, after which there is no way back", operation.Destructive,
		func(ctx context.Context, c control.Caller, admin membership.Admin, _ none) error {
			return upgrade.Mover{Caller: c}.Commit(ctx, admin, false)
		})
	addAsAdmin(r, "resume", "continue a halted upgrade of the cluster", operation.Destructive,
		func(ctx context.Context, c control.Caller, admin membership.Admin, _ none) error {
			return upgrade.Mover{Caller: c}.Steer(ctx, admin, upgrade.Resume)
		})
	addAsAdmin(r, "abort", "end the cluster's upgrade, and leave each node on the build that it has", operation.Operate,
		func(ctx context.Context, c control.Caller, admin membership.Admin, _ none) error {
			return upgrade.Mover{Caller: c}.Abort(ctx, admin)
		})
	addAsAdmin(r, "status", "show what each node runs, and how far the cluster's upgrade has come", operation.Read,
		func(ctx context.Context, c control.Caller, admin membership.Admin, _ none) error {
			contents, err := admin.Read(ctx)
			if err != nil {
				return err
			}
			progress := upgrade.ProgressOf(contents)
			if err := table(c.Out, progress.Table()); err != nil {
				return err
			}
			_, err = io.WriteString(c.Out, progress.Footer())
			return err
		})
}
