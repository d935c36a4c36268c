package housekeeping

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/restartlock"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Defragmenter keeps the database file of one server's etcd small.
type Defragmenter struct {
	Restart restartlock.Request
	Log     *slog.Logger

	busy atomic.Bool
}

// Busy reports whether the server must keep the restart lock.
func (d *Defragmenter) Busy() bool { return d.busy.Load() }

// Sync defragments a member if that is worth it. The member answers nobody meanwhile, so it waits for the restart lock and
// for every other member to be healthy.
func (d *Defragmenter) Sync(ctx context.Context, member *etcd.Member, dataDir string, servers []clusterinfo.Peer, lock *restartlock.Server) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	space, _ := member.Space(ctx) // etcd's health check reports a failure
	if !space.WorthDefragmenting() || space.Refusing {
		d.Restart.Withdraw()
		return nil
	} else if err := facts.NeedRoom(dataDir, space.Used, "that"); err != nil {
		return err
	}
	d.busy.Store(true)
	defer d.busy.Store(false)
	if quorum := member.Survey(ctx, servers); quorum.Healthy < quorum.Voters || !d.Restart.Take(ctx, lock, false) {
		return nil
	}
	d.Log.Info(fmt.Sprintf("defragmenting etcd, which uses %d of its %d MiB", space.Used>>20, space.Size>>20))
	return member.Defragment(ctx)
}
