package toolsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// OnHost lists the engine's operations that act on a node's host. Each calls the same procedure as the command of its name, and
// makes that a form and an MCP tool. self describes the running build.
func OnHost(self func() version.Info) []operation.ToolSet {
	h := host{self}
	return []operation.ToolSet{set{"snapshot", h.snapshots}, set{"upgrade", upgrades}, set{"repair", h.repairs}, set{"node", func(r *operation.Registrar) {
		addAsAdmin(r, "remove", "drain a node, take it out of etcd and lock it out for good", operation.Destructive, removeNode)
	}}}
}

type host struct{ self func() version.Info }

// add registers a procedure. It confirms nothing itself: a form asks before a destructive operation, and an MCP client has been granted the tier.
func add[In any](r *operation.Registrar, name, description string, tier operation.Tier, run func(context.Context, control.Caller, In) error) {
	operation.AddOnHost(r, name, description, tier, func(ctx context.Context, env operation.HostEnv, in In) (operation.Result, error) {
		return operation.Result{}, run(ctx, callerOf(env), in)
	})
}

func callerOf(env operation.HostEnv) control.Caller {
	agreed := func(string) error { return nil }
	return control.Caller{
		Client: control.At(layout.New(env.Layout.DataDir)), Out: env.Out, Log: logtext.To(env.Out), Confirm: agreed, Ask: agreed, Timeout: 24 * time.Hour,
	}
}

func addAsAdmin[In any](r *operation.Registrar, name, description string, tier operation.Tier, run func(context.Context, control.Caller, membership.Admin, In) error) {
	add(r, name, description, tier, func(ctx context.Context, caller control.Caller, in In) error {
		admin, err := membership.OpenAdmin(caller.Layout)
		if err != nil {
			return err
		}
		defer admin.Close()
		return run(ctx, caller, admin, in)
	})
}

type none = struct{}

func (h host) restorer(caller control.Caller) restore.Host {
	return restore.Host{Caller: caller, Self: h.self()}
}

// snapshotsOf is where the supervisor keeps its snapshots.
func snapshotsOf(l layout.Layout) backup.Store {
	maintenance, _ := nodestate.LoadMaintenance(l) // damage to that file must not stand in the way of a restore
	return backup.NewStore(l, maintenance.Snapshots)
}

type snapshotInput struct {
	Snapshot string `json:"snapshot" jsonschema:"a name from the list of snapshots, a file on the server, or s3://BUCKET/KEY"`
}

type pruneInput struct {
	Keep   *int `json:"keep,omitempty" jsonschema:"keep only so many of each kind (default: snapshots.retention)"`
	Manual bool `json:"manual,omitempty" jsonschema:"also delete those that a person has saved"`
}

func (h host) snapshots(r *operation.Registrar) {
	operation.AddOnHost(r, "save", "save a snapshot of the cluster's data on this server", operation.Operate, h.saveSnapshot)
	add(r, "list", "list the snapshots in this server's directory and its bucket", operation.Read, func(ctx context.Context, c control.Caller, _ none) error {
		entries, err := snapshotsOf(c.Layout).List(ctx)
		return errors.Join(table(c.Out, backup.Table(entries)), err)
	})
	add(r, "verify", "decrypt a snapshot, and check all of it", operation.Operate, func(ctx context.Context, c control.Caller, in snapshotInput) error {
		return h.restorer(c).Open(ctx, restore.Source{Store: snapshotsOf(c.Layout), Name: in.Snapshot}, func(s restore.Opened) error {
			_, err := fmt.Fprintln(c.Out, s.Summary())
			return err
		})
	})
	add(r, "prune", "delete this server's older snapshots", operation.Destructive, func(ctx context.Context, c control.Caller, in pruneInput) error {
		return h.restorer(c).Prune(ctx, snapshotsOf(c.Layout), restore.Pruning(in))
	})
	add(r, "restore", "take the cluster's data back to a snapshot; this restarts the control plane", operation.Destructive, func(ctx context.Context, c control.Caller, in snapshotInput) error {
		return h.restorer(c).Restore(ctx, restore.Source{Store: snapshotsOf(c.Layout), Name: in.Snapshot})
	})
}

func (h host) saveSnapshot(ctx context.Context, env operation.HostEnv, _ none) (result operation.Result, err error) {
	c := callerOf(env)
	record, err := c.ServerRecord()
	if err != nil {
		return result, err
	}
	fmt.Fprintln(c.Out, "Saving a snapshot on", record.NodeName)
	saved, err := snapshotsOf(c.Layout).Add(ctx, backup.ServerAt(c.Layout, record, h.self(), c.Log), backup.Manual)
	for _, entry := range saved {
		fmt.Fprintf(c.Out, "Saved %s (%.1f MiB)\n", entry.Location, float64(entry.Size)/(1<<20))
		result.Next = backup.KeepTheKey(c.Layout)
	}
	return result, err
}

type repairEtcdInput struct {
	From *string `json:"from,omitempty" jsonschema:"join the server at this address, even if it has the data of another restore"`
}

func (h host) repairs(r *operation.Registrar) {
	add(r, "quorum", "continue with this server alone, when most servers are lost for good", operation.Destructive,
		func(ctx context.Context, c control.Caller, _ none) error { return h.restorer(c).RepairQuorum(ctx) })
	add(r, "etcd", "set this server's etcd data aside, and copy the data from the other servers", operation.Destructive,
		func(ctx context.Context, c control.Caller, in repairEtcdInput) error {
			return h.restorer(c).RepairEtcd(ctx, in.From)
		})
	addAsAdmin(r, "quota", "compact and defragment etcd, and let it take writes again", operation.Operate,
		func(ctx context.Context, c control.Caller, admin membership.Admin, _ none) error {
			return h.restorer(c).RepairQuota(ctx, admin)
		})
	add(r, "containerd", "set this node's images and containers aside, and start its pods again", operation.Destructive,
		func(ctx context.Context, c control.Caller, _ none) error { return h.restorer(c).RepairContainerd(ctx) })
	add(r, "cancel", "cancel a restore or repair that waits for the node's next start", operation.Destructive,
		func(ctx context.Context, c control.Caller, _ none) error { return h.restorer(c).Cancel(ctx) })
}

type removeInput struct {
	nodeInput
	Timeout string `json:"timeout,omitempty" jsonschema:"how long the drain may take, such as 90s (default: 5m)"`
	Force   bool   `json:"force,omitempty" jsonschema:"continue if the drain fails or the node holds local volumes; the quorum is never put at risk"`
}

func removeNode(ctx context.Context, c control.Caller, admin membership.Admin, in removeInput) error {
	timeout, err := time.ParseDuration(cmp.Or(in.Timeout, "5m"))
	if err != nil || timeout <= 0 {
		return errors.New("timeout must be a time such as 2m")
	}
	return admin.RemoveNode(ctx, c, in.Node, timeout, in.Force)
}
