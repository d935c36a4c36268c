package restore

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// repairServer runs a repair of a server's etcd, unless another repair or a restore is under way on this host.
func (h Host) repairServer(repair func(backup.Server, *pki.Secrets) error) error {
	record, err := h.ServerRecord()
	if err != nil {
		return err
	}
	return backup.Alone(h.Layout, func() error {
		secrets, err := nodestate.LoadSecrets(h.Layout, &record)
		if err != nil {
			return err
		}
		return repair(h.server(record), secrets)
	})
}

// RepairQuorum makes this server etcd's only member, with the data that it has. It refuses while the cluster has a quorum.
func (h Host) RepairQuorum(ctx context.Context) error {
	return h.repairServer(func(server backup.Server, secrets *pki.Secrets) error {
		site, err := backup.Inspect(ctx, h.Layout, server.Record, secrets)
		if err != nil {
			return err
		}
		defer site.Close()
		if site.Quorum != nil {
			return fmt.Errorf("the cluster has a quorum, through %s; take lost servers out with `keelson node remove`. Nothing was changed", site.Quorum.Through.Name)
		} else if err := h.Confirm("makes " + server.Record.NodeName + " etcd's only member, and drops any write that it has not heard of" + ofItsOwn(site)); err != nil {
			return err
		}
		if err := nodestate.Work(ctx, h.Layout, func(work string) error {
			manifest, _, err := server.Capture(ctx, work)
			if err != nil {
				return err
			}
			return h.order(ctx, site, manifest, work)
		}); err != nil {
			return err
		}
		return h.seeThrough(ctx, "The cluster runs on this server. Run `keelson node remove` for those that are gone.")
	})
}

// RepairEtcd sets this server's etcd data aside, and copies the data from the other servers. from, if it is not nil, is the address of
// the server to join, even if that has the data of another restore.
func (h Host) RepairEtcd(ctx context.Context, from *string) error {
	return h.repairServer(func(server backup.Server, secrets *pki.Secrets) error {
		others, epoch := nodestate.LoadView(h.Layout).Others(server.Record.NodeName), server.Record.Epoch
		if from != nil {
			address, err := netip.ParseAddr(*from)
			if err != nil || address == server.Record.Address {
				return control.WrongInput("--from must be the IP address of another server")
			}
			others, epoch = []clusterinfo.Peer{{Name: address.String(), Address: address}}, backup.AnyEpoch
		}
		quorum := backup.FindQuorum(ctx, secrets, others, epoch)
		if quorum == nil && from != nil {
			return fmt.Errorf("%s has no quorum, is of another cluster, or cannot be reached on port %d. Nothing was changed", *from, layout.EtcdClientPort)
		} else if quorum == nil {
			return errors.New("no other server has a quorum to get the data from; run `keelson repair quorum` on one whose data is sound, or `keelson snapshot restore`. " +
				"To join a server that was restored, name it with --from. Nothing was changed")
		}
		defer quorum.Close()
		consequence := "sets this server's etcd data aside, and copies the data from " + quorum.Through.Name
		if from != nil {
			consequence += "; if that undoes a restore, it also restarts every pod of this node"
		}
		if err := h.Confirm(consequence); err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if err := retry.Until(asking, func(ctx context.Context) error { return server.OrderRejoin(ctx, secrets, quorum.Member, epoch) }); err != nil {
			return err
		}
		return h.seeThrough(ctx, "This server is a member of etcd again.")
	})
}

// RepairQuota compacts and defragments etcd, and lets it take writes again.
func (h Host) RepairQuota(ctx context.Context, admin membership.Admin) error {
	if _, err := admin.Read(ctx); err != nil {
		return err
	} else if err := admin.Etcd.Reclaim(ctx, h.Log); err != nil {
		return err
	}
	h.Log.Info("etcd takes writes.")
	return nil
}

// RepairContainerd sets this node's images and containers aside, and starts its pods anew.
func (h Host) RepairContainerd(ctx context.Context) error {
	l := h.Layout
	if _, err := h.Record(); err != nil {
		return err
	} else if socket, err := os.Readlink(l.ContainerdSocket); err == nil {
		return fmt.Errorf("this node uses your own containerd, at %s, which Keelson leaves alone", socket)
	} else if err := h.Confirm("restarts every pod of this node; images that are not in " + l.ImagesDir + " must be pulled again"); err != nil {
		return err
	} else if err := nodestate.Work(ctx, l, func(work string) error { return backup.Pending{Task: backup.ClearImages}.Place(l, work) }); err != nil {
		return err
	}
	return h.seeThrough(ctx, "containerd runs with a new database.")
}

// Cancel drops this host's pending restore or repair, and the quorum's record of a restore, whichever server has ordered that.
func (h Host) Cancel(ctx context.Context) error {
	l := h.Layout
	found := backup.IsPending(l)
	if found {
		if err := nodestate.Work(ctx, l, func(string) error {
			if order, _, _ := backup.LoadPending(l); !backup.IsPending(l) {
				return errors.New("it has just been carried out")
			} else if order.Task == backup.Rejoin {
				return fmt.Errorf("this server has left etcd already, and must join it again; run `%s`", h.StartCommand())
			}
			return backup.Done(l)
		}); err != nil {
			return err
		}
	}
	record := nodestate.Installed(l)
	if secrets, _ := nodestate.LoadSecrets(l, &record); secrets != nil {
		if quorum := backup.FindQuorum(ctx, secrets, nodestate.LoadView(l).Servers, record.Epoch); quorum != nil {
			defer quorum.Close()
			if _, err := store.New(quorum).Update(ctx, func(c *store.Contents) error {
				found, c.Lineage.Pending = found || c.Lineage.Pending.Epoch != 0, clusterinfo.Restore{}
				return nil
			}); err != nil {
				return err
			}
		}
	}
	if !found {
		return errors.New("there is no restore or repair to call off")
	}
	h.Log.Info("It is called off.")
	return nil
}
