package membership

import (
	"context"
	"fmt"

	"keelson.dev/keelson/pkg/internal/cluster/restartlock"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// Follower has a node plan again when the cluster's settings, secrets or keys change. Servers whose control plane would restart
// for that take the restart lock first.
type Follower struct {
	Restart restartlock.Request

	// asked is the change that the node was last asked to plan for. If that plan fails, the node tries again by itself.
	asked string
}

// Node is what a Follower needs of a running node.
type Node struct {
	Name string
	// PlannedFor reports whether the node's plan has all that a view has. Restarts reports whether a plan for the view would
	// restart etcd or the API server.
	PlannedFor, Restarts func(clusterinfo.View) bool
	Replan               func()
	// Lock is nil on a node that needs none. Settled reports whether a server has finished all that it took the lock for.
	Lock    *restartlock.Server
	Settled func() bool
}

// Sync compares the node with a view. It returns controller.ErrPending while the node is behind or has the restart lock.
func (f *Follower) Sync(ctx context.Context, n Node, view clusterinfo.View) error {
	if !n.PlannedFor(view) {
		change := fmt.Sprint(view.Settings, view.Secrets, view.Keyring, view.Halt.Server, view.Unconfirmed)
		if change != f.asked && (!n.Restarts(view) || f.Restart.Take(ctx, n.Lock, false)) {
			f.asked = change
			n.Replan()
		}
		return controller.ErrPending
	}
	f.asked = ""
	if f.Restart.Withdraw(); view.RestartLock != n.Name {
		return nil
	} else if n.Lock != nil && n.Settled() {
		_ = n.Lock.Release(ctx) // the next round tries again
	}
	return controller.ErrPending
}
