// Package restore replaces a node's data: by a snapshot, by a repair, or by following a restore on another server.
//
// Each of these checks all that it can, and then stores a backup.Order in the data directory. The node's next start carries
// the order out before all else, and deletes it last. So a restore survives a power cut: the next start repeats it.
package restore

import (
	"context"
	"fmt"
	"log/slog"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

const restartingAll = "restarting every pod of this node, since they have watched a restore that the cluster has not kept"

// Executor carries out the order that a node has stored.
type Executor struct {
	Layout layout.Layout
	Role   clusterinfo.Role
	Self   version.Info
	// NewRecord makes the record by which a blank host becomes a server of the snapshot's cluster.
	NewRecord func(context.Context, backup.Manifest) (*nodestate.Record, error)
	// BecameNode is called once the host has a node's record.
	BecameNode func() error
	Log        *slog.Logger
}

// CarryOut needs the supervisor's lock.
func (p Executor) CarryOut(ctx context.Context) error {
	return nodestate.Work(ctx, p.Layout, func(string) error {
		order, database, err := backup.LoadPending(p.Layout)
		if err != nil {
			return err
		}
		switch held := teardown.Held(p.Layout, p.Log); order.Task {
		case backup.ClearImages:
			err = held.SetAsideImages(ctx)
		case backup.RestartAll:
			err = held.Stop(ctx, true)
		default:
			err = p.replaceData(ctx, order, database)
		}
		if err != nil {
			return err
		}
		return backup.Done(p.Layout)
	})
}

func (p Executor) replaceData(ctx context.Context, order backup.Pending, database string) error {
	l := p.Layout
	if p.Role != clusterinfo.Server {
		return fmt.Errorf("a snapshot waits to be restored on this host; run `keelson server`, or delete %s", l.PendingDir)
	}
	record, err := nodestate.LoadRecord(l)
	if err == nil && record == nil {
		record, err = p.NewRecord(ctx, order.Manifest)
	}
	if err != nil {
		return err
	}
	key, err := nodestate.LoadNodeKey(l, record)
	if err != nil {
		return err
	} else if err := nodestate.SaveIdentity(l, record, key); err != nil {
		return err
	} else if err := p.BecameNode(); err != nil {
		return err
	}
	p.Log.Info(fmt.Sprintf("stopping the control plane, to %s in epoch %d", order.Task, order.Epoch))
	if held := teardown.Held(l, p.Log); order.Task == backup.Rejoin && order.Manifest.View.Abandons(record.Epoch) {
		p.Log.Info(restartingAll)
		err = held.Stop(ctx, true)
	} else {
		err = held.StopControlPlane(ctx)
	}
	if err != nil {
		return err
	}
	return backup.ServerAt(l, *record, p.Self, p.Log).CarryOut(ctx, order, database)
}

// LeaveAbandoned is for an agent that is about to store a view. If the agent comes from a restore that its cluster has not kept,
// it orders a restart of all that the agent runs.
func LeaveAbandoned(ctx context.Context, l layout.Layout, view clusterinfo.View, log *slog.Logger) error {
	if !view.Abandons(nodestate.LoadView(l).Epoch) || backup.IsPending(l) {
		return nil
	}
	log.Info(restartingAll)
	return nodestate.Work(ctx, l, func(work string) error { return backup.Pending{Task: backup.RestartAll}.Place(l, work) })
}
