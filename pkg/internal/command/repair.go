package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/backup"
	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/cmdline"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/supervise"
)

func (a *app) repairCommand() *cli.Command {
	flags := func() []cli.Flag { return nodeFlags(cmdline.YesFlag(), timeoutFlag(15*time.Minute)) }
	return &cli.Command{Name: "repair", Usage: "mend a lost quorum, a full etcd or a damaged database", Subcommands: []*cli.Command{
		{
			Name: "quorum", Usage: "go on with this server alone, when too many others are gone for good", Flags: flags(), Action: a.onServer(a.repairQuorum),
			Description: "The cluster goes on from the data that this server has. Servers that come back set theirs aside and join it.",
		},
		{Name: "etcd", Usage: "set this server's etcd data aside, and get it anew from the others", Flags: flags(), Action: a.onServer(a.repairEtcd)},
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
	}}
}

func (a *app) repairQuorum(ctx context.Context, c *cli.Context, server backup.Server) error {
	l := server.Layout
	secrets, err := state.LoadSecrets(l, &server.Record)
	if err != nil {
		return err
	}
	if member, through := backup.FindQuorum(ctx, secrets, state.LoadView(l).Servers); member != nil {
		member.Close()
		return fmt.Errorf("the cluster has a quorum, through %s; take lost servers out with `keelson node remove`. Nothing was changed", through.Name)
	}
	if err := a.confirm(c, "makes "+server.Record.NodeName+" etcd's only member, and drops any write that it has not heard of"); err != nil {
		return err
	}
	if err := state.Work(ctx, l, func(work string) error {
		manifest, _, err := server.Capture(ctx, work)
		if err != nil {
			return err
		}
		return backup.Order{Task: backup.Restore, Epoch: backup.NextEpoch(server.Record.Epoch, manifest.View.Epoch), Manifest: manifest}.Place(l, work)
	}); err != nil {
		return err
	}
	return a.carryOut(ctx, c, l, "The cluster runs on this server. Run `keelson node remove` for those that are gone.")
}

func (a *app) repairEtcd(ctx context.Context, c *cli.Context, server backup.Server) error {
	l := server.Layout
	secrets, err := state.LoadSecrets(l, &server.Record)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(state.LoadView(l).Servers, func(p cluster.Peer) bool { return p.Name == server.Record.NodeName })
	member, through := backup.FindQuorum(ctx, secrets, others)
	if member == nil {
		return errors.New("no other server has a quorum to get the data from; run `keelson repair quorum` on one whose data is sound, or `keelson snapshot restore`. Nothing was changed")
	}
	defer member.Close()
	if err := a.confirm(c, "sets this server's etcd data aside, and gets it anew from "+through.Name); err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := supervise.Retry(asking, func(ctx context.Context) error { return server.OrderRejoin(ctx, secrets, member) }); err != nil {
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
	} else if err := state.Work(ctx, l, func(work string) error { return backup.Order{Task: backup.ClearImages}.Place(l, work) }); err != nil {
		return err
	}
	return a.carryOut(ctx, c, l, "containerd runs with a new database.")
}
