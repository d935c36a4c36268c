package command

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

func (a *app) repairCommand() *cli.Command {
	flags := func() []cli.Flag { return nodeFlags(cmdutil.YesFlag(), timeoutFlag(15*time.Minute)) }
	return &cli.Command{Name: "repair", Usage: "mend a lost quorum, a full etcd or a damaged database", Subcommands: []*cli.Command{
		{
			Name: "quorum", Usage: "go on with this server alone, when too many others are gone for good", Flags: flags(), Action: a.onServer(alone(a.repairQuorum)),
			Description: "The cluster goes on from the data that this server has. Servers that come back set theirs aside and join it,\nunless they have committed data since.",
		},
		{
			Name: "etcd", Usage: "set this server's etcd data aside, and get it anew from the others", Action: a.onServer(alone(a.repairEtcd)),
			Flags: append(flags(), &cli.StringFlag{Name: "from", Usage: "join the server at this `ADDRESS`, even if it has the data of another restore"}),
		},
		{
			Name: "quota", Usage: "compact and defragment etcd, and let it take writes again", Flags: nodeFlags(),
			Action: a.asAdmin(func(c *cli.Context, on admin) error {
				if _, err := on.Read(c.Context); err != nil {
					return err
				} else if err := on.Etcd.Reclaim(c.Context, a.progressf); err != nil {
					return err
				}
				a.progressf("etcd takes writes.")
				return nil
			}),
		},
		{Name: "containerd", Usage: "set this node's images and containers aside, and start its pods anew", Flags: flags(), Action: a.onNode(a.repairContainerd)},
		{Name: "cancel", Usage: "call off a restore or repair that waits for the node's next start", Flags: nodeFlags(), Action: cmdutil.Interruptible(a.cancelOrder)},
	}}
}

// alone refuses a repair while another, or a restore, is under way on this host.
func alone(repair func(context.Context, *cli.Context, backup.Server) error) func(context.Context, *cli.Context, backup.Server) error {
	return func(ctx context.Context, c *cli.Context, server backup.Server) error {
		return backup.Alone(server.Layout, func() error { return repair(ctx, c, server) })
	}
}

func (a *app) repairQuorum(ctx context.Context, c *cli.Context, server backup.Server) error {
	l := server.Layout
	secrets, err := nodestate.LoadSecrets(l, &server.Record)
	if err != nil {
		return err
	}
	site, err := backup.Survey(ctx, l, server.Record, secrets)
	if err != nil {
		return err
	}
	defer site.Close()
	if site.Quorum != nil {
		return fmt.Errorf("the cluster has a quorum, through %s; take lost servers out with `keelson node remove`. Nothing was changed", site.Quorum.Through.Name)
	}
	if err := a.confirm(c, "makes "+server.Record.NodeName+" etcd's only member, and drops any write that it has not heard of"+ofItsOwn(site)); err != nil {
		return err
	}
	if err := nodestate.Work(ctx, l, func(work string) error {
		manifest, _, err := server.Capture(ctx, work)
		if err != nil {
			return err
		}
		return a.order(ctx, site, manifest, work)
	}); err != nil {
		return err
	}
	return a.carryOut(ctx, c, l, "The cluster runs on this server. Run `keelson node remove` for those that are gone.")
}

func (a *app) repairEtcd(ctx context.Context, c *cli.Context, server backup.Server) error {
	l := server.Layout
	secrets, err := nodestate.LoadSecrets(l, &server.Record)
	if err != nil {
		return err
	}
	others, epoch := nodestate.LoadView(l).Others(server.Record.NodeName), server.Record.Epoch
	if c.IsSet("from") {
		address, err := netip.ParseAddr(c.String("from"))
		if err != nil || address == server.Record.Address {
			return cmdutil.Usagef(c, "--from must be the IP address of another server")
		}
		others, epoch = []clusterinfo.Peer{{Name: address.String(), Address: address}}, backup.AnyEpoch
	}
	quorum := backup.FindQuorum(ctx, secrets, others, epoch)
	if quorum == nil && c.IsSet("from") {
		return fmt.Errorf("%s has no quorum, is of another cluster, or cannot be reached on port %d. Nothing was changed", c.String("from"), layout.EtcdClientPort)
	} else if quorum == nil {
		return errors.New("no other server has a quorum to get the data from; run `keelson repair quorum` on one whose data is sound, or `keelson snapshot restore`. " +
			"To join a server that was restored, name it with --from. Nothing was changed")
	}
	defer quorum.Close()
	consequence := "sets this server's etcd data aside, and gets it anew from " + quorum.Through.Name
	if c.IsSet("from") {
		consequence += "; if that undoes a restore, it also restarts every pod of this node"
	}
	if err := a.confirm(c, consequence); err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := retry.Until(asking, func(ctx context.Context) error { return server.OrderRejoin(ctx, secrets, quorum.Member, epoch) }); err != nil {
		return err
	}
	return a.carryOut(ctx, c, l, "This server is a member of etcd again.")
}

func (a *app) repairContainerd(ctx context.Context, c *cli.Context, on local) error {
	l := on.layout
	if socket, err := os.Readlink(l.ContainerdSocket); err == nil {
		return fmt.Errorf("this node uses your own containerd, at %s, which Keelson leaves alone", socket)
	} else if err := a.confirm(c, "restarts every pod of this node; images that are not in "+l.ImagesDir+" must be pulled again"); err != nil {
		return err
	} else if err := nodestate.Work(ctx, l, func(work string) error { return backup.Order{Task: backup.ClearImages}.Place(l, work) }); err != nil {
		return err
	}
	return a.carryOut(ctx, c, l, "containerd runs with a new database.")
}

// cancelOrder drops this host's order, and the quorum's record of a restore, whichever server has ordered that.
func (a *app) cancelOrder(ctx context.Context, c *cli.Context) error {
	l, err := a.nodeLayout(c)
	if err != nil {
		return err
	} else if err := needRoot("`" + c.Command.HelpName + "`"); err != nil {
		return err
	}
	found := backup.Ordered(l)
	if found {
		if err := nodestate.Work(ctx, l, func(string) error {
			if order, _, _ := backup.LoadOrder(l); !backup.Ordered(l) {
				return errors.New("it has just been carried out")
			} else if order.Task == backup.Rejoin {
				return fmt.Errorf("this server has left etcd already, and must join it again; run `%s`", startCommand(l))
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
	a.progressf("It is called off.")
	return nil
}
