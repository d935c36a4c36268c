package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// shelfFlags let a host that is no server, or a single command, use another place than the supervisor's.
func shelfFlags(more ...cli.Flag) []cli.Flag {
	for _, key := range config.Flags() {
		if key.Key == "snapshots.dir" || strings.HasPrefix(key.Key, "snapshots.s3.") {
			more = append(more, &keyFlag{cli.StringSliceFlag{Name: key.Name, Usage: key.Usage, KeepSpace: true}})
		}
	}
	return nodeFlags(more...)
}

func (a *app) snapshotCommand() *cli.Command {
	keyFile := &cli.StringFlag{Name: "recovery-key-file", Usage: "`FILE` with the cluster's recovery key", DefaultText: "recovery-key in the data directory"}
	const which = "SNAPSHOT is a file, a name from `keelson snapshot list`, s3://BUCKET/KEY, or a directory etcd/set-aside-* of this server."
	one := oneArgument("a snapshot's file, name or s3:// URL")
	return &cli.Command{Name: "snapshot", Usage: "save, list and restore the cluster's data", Subcommands: []*cli.Command{
		{
			Name: "save", Usage: "save one now, and print where", Action: a.onServer(a.saveSnapshot),
			Flags: shelfFlags(cmdutil.OutputFlag(), &cli.StringFlag{Name: "file", Usage: "write only this `FILE`"}),
		},
		{Name: "list", Usage: "list those in the directory and the bucket, the newest first", Flags: shelfFlags(cmdutil.OutputFlag()), Action: cmdutil.Interruptible(a.listSnapshots)},
		{
			Name: "verify", Usage: "decrypt one, and check all of it", ArgsUsage: "SNAPSHOT", Description: which, Before: one,
			Flags: shelfFlags(keyFile, cmdutil.OutputFlag()), Action: cmdutil.Interruptible(a.verifySnapshot),
		},
		{
			Name: "prune", Usage: "delete this server's older ones", Action: a.onServer(a.pruneSnapshots),
			Flags: shelfFlags(cmdutil.YesFlag(), &cli.IntFlag{Name: "keep", Usage: "keep only the newest `N` of each kind", DefaultText: "snapshots.retention"},
				&cli.BoolFlag{Name: "manual", Usage: "also those from `keelson snapshot save`", DisableDefaultText: true}),
		},
		{
			Name: "restore", Usage: "make one the cluster's data, on a server or a blank host", ArgsUsage: "SNAPSHOT", Before: one,
			Description: which + "\nOn a server, the old data is set aside, and the other servers follow. A blank host becomes a cluster of its own.",
			Flags:       shelfFlags(keyFile, cmdutil.YesFlag(), timeoutFlag(15*time.Minute)), Action: cmdutil.Interruptible(a.restoreSnapshot),
		},
		{
			Name: "confirm", Usage: "let a cluster that was restored on a blank host announce its floating addresses",
			Flags: nodeFlags(cmdutil.YesFlag()), Action: a.asAdmin(a.confirmRestored),
		},
	}}
}

// onServer is onNode for what needs etcd's data.
func (a *app) onServer(action func(context.Context, *cli.Context, backup.Server) error) cli.ActionFunc {
	return a.onNode(func(ctx context.Context, c *cli.Context, on local) error {
		if on.record.Role != clusterinfo.Server || !on.record.Created {
			return errors.New("this host is not a server of a cluster; run this on one")
		}
		return action(ctx, c, a.backups(on.layout, *on.record))
	})
}

func (a *app) backups(l layout.Layout, record nodestate.Record) backup.Server {
	file, err := payload.OpenSelf()
	if err == nil {
		defer file.Close()
	}
	return node.Backups(l, record, version.Of(a.Version, file), a.progressf)
}

// shelf is the supervisor's, with what the config and the flags say now.
func (a *app) shelf(c *cli.Context) (backup.Shelf, layout.Layout, error) {
	l, err := a.nodeLayout(c)
	if err != nil {
		return backup.Shelf{}, l, err
	}
	upkeep, _ := nodestate.LoadUpkeep(l) // damage to it must not stand in the way of a restore
	loaded, err := config.Load(a.sources(c, clusterinfo.Server))
	if err != nil {
		return backup.Shelf{}, l, err
	}
	now, was := loaded.Spec.Snapshots, upkeep.Snapshots
	return backup.NewShelf(l, v1.Snapshots{
		Retention: cmp.Or(now.Retention, was.Retention), Dir: cmp.Or(now.Dir, was.Dir), Name: cmp.Or(now.Name, was.Name),
		KeepDaily: cmp.Or(now.KeepDaily, was.KeepDaily), KeepWeekly: cmp.Or(now.KeepWeekly, was.KeepWeekly),
		Compress: cmp.Or(now.Compress, was.Compress), S3: cmp.Or(now.S3, was.S3),
	}), l, needRoot("`" + c.Command.HelpName + "`")
}

func (a *app) saveSnapshot(ctx context.Context, c *cli.Context, server backup.Server) error {
	shelf, _, err := a.shelf(c)
	if err != nil {
		return err
	}
	var saved []backup.Entry
	switch {
	case !c.IsSet("file"):
		saved, err = shelf.Add(ctx, server, backup.Manual)
	case c.IsSet("snapshot-dir") || c.IsSet("s3-bucket"):
		return cmdutil.Usagef(c, "--file is the only place that it goes to; leave the others out")
	default:
		saved, err = server.SaveAs(ctx, c.String("file"), *shelf.Compress)
	}
	if len(saved) == 0 {
		return err
	}
	return cmp.Or(a.print(c, saved, func() {
		for _, entry := range saved {
			fmt.Fprintln(a.stdout, entry.Location)
		}
	}), err)
}

func (a *app) listSnapshots(ctx context.Context, c *cli.Context) error {
	shelf, _, err := a.shelf(c)
	if err != nil {
		return err
	}
	entries, err := shelf.List(ctx)
	return cmp.Or(a.print(c, append([]backup.Entry{}, entries...), func() {
		rows := [][]string{{"CREATED", "REASON", "CLUSTER", "KUBERNETES", "SIZE", "LOCATION"}}
		for _, e := range entries {
			if e.Branch != 0 {
				e.Cluster += " (restored " + clusterinfo.TimeOf(e.Branch).Format(time.RFC3339) + ")"
			}
			rows = append(rows, []string{e.Created.Format(time.RFC3339), string(e.Reason), e.Cluster, e.Kubernetes, fmt.Sprintf("%.1f MiB", float64(e.Size)/(1<<20)), e.Location})
		}
		a.table(rows)
	}), err)
}

func (a *app) pruneSnapshots(ctx context.Context, c *cli.Context, server backup.Server) error {
	shelf, l, err := a.shelf(c)
	if err != nil {
		return err
	}
	secrets, err := nodestate.LoadSecrets(l, &server.Record)
	if err != nil {
		return err
	}
	key, err := secrets.RecoveryKey()
	if err != nil {
		return err
	}
	retention := shelf.RetentionOf(server, key.Cluster())
	if c.Bool("manual") {
		retention.Reasons = append(retention.Reasons, backup.Manual)
	}
	if c.IsSet("keep") {
		if retention.Keep, retention.Daily, retention.Weekly = c.Int("keep"), 0, 0; retention.Keep < 1 {
			return cmdutil.Usagef(c, "--keep must be 1 or more")
		}
	}
	// What the config asks for needs no second word.
	if c.IsSet("keep") || c.Bool("manual") {
		if err := a.confirm(c, fmt.Sprintf("deletes all but the newest %d of each kind of this server's snapshots", retention.Keep)); err != nil {
			return err
		}
	}
	deleted, err := shelf.Prune(ctx, retention)
	for _, entry := range deleted {
		fmt.Fprintln(a.stdout, entry.Location)
	}
	a.progressf("Deleted: %d.", len(deleted))
	return err
}
