package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// snapshotFlags choose a snapshot store other than the supervisor's, for a single command or for a host that is not a server.
func snapshotFlags(more ...cli.Flag) []cli.Flag {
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
			Name: "save", Usage: "save a snapshot now, and print its path", Action: a.withSnapshots(a.saveSnapshot),
			Flags: snapshotFlags(cmdutil.OutputFlag(), &cli.StringFlag{Name: "file", Usage: "write only this `FILE`"}),
		},
		{Name: "list", Usage: "list the snapshots in the directory and the bucket, newest first", Flags: snapshotFlags(cmdutil.OutputFlag()), Action: a.withSnapshots(a.listSnapshots)},
		{
			Name: "verify", Usage: "decrypt a snapshot and check all of its data", ArgsUsage: "SNAPSHOT", Description: which, Before: one,
			Flags: snapshotFlags(keyFile, cmdutil.OutputFlag()), Action: a.withSnapshots(a.verifySnapshot),
		},
		{
			Name: "prune", Usage: "delete this server's older snapshots", Action: a.withSnapshots(pruneSnapshots),
			Flags: snapshotFlags(cmdutil.YesFlag(), &cli.IntFlag{Name: "keep", Usage: "keep only the newest `N` of each kind", DefaultText: "snapshots.retention"},
				&cli.BoolFlag{Name: "manual", Usage: "also delete snapshots that were saved by hand", DisableDefaultText: true}),
		},
		{
			Name: "restore", Usage: "restore a snapshot, on a server or a blank host", ArgsUsage: "SNAPSHOT", Before: one,
			Description: which + "\nOn a server, the old data is set aside, and the other servers follow. A blank host becomes a cluster of its own.",
			Flags:       snapshotFlags(keyFile, cmdutil.YesFlag(), timeoutFlag(15*time.Minute)), Action: a.withSnapshots(restoreSnapshot),
		},
		{
			Name: "confirm", Usage: "let a cluster that was restored on a blank host announce its floating addresses",
			Flags: nodeFlags(cmdutil.YesFlag()),
			Action: a.asAdmin(func(c *cli.Context, on admin) error {
				return a.restorer(a.caller(c, on.Layout)).ConfirmRestored(c.Context, on)
			}),
		},
	}}
}

// withSnapshots gives an action the supervisor's snapshot store, overridden by the current config and flags.
func (a *app) withSnapshots(action func(context.Context, *cli.Context, restore.Host, backup.Store) error) cli.ActionFunc {
	return a.asCaller(func(ctx context.Context, c *cli.Context, caller control.Caller) error {
		maintenance, _ := nodestate.LoadMaintenance(caller.Layout) // a damaged file must not block a restore
		now, err := a.snapshotSettings(c, maintenance.Version != 0)
		if err != nil {
			return err
		}
		was := maintenance.Snapshots
		return action(ctx, c, a.restorer(caller), backup.NewStore(caller.Layout, v1.Snapshots{
			Retention: cmp.Or(now.Retention, was.Retention), Dir: cmp.Or(now.Dir, was.Dir), Name: cmp.Or(now.Name, was.Name),
			KeepDaily: cmp.Or(now.KeepDaily, was.KeepDaily), KeepWeekly: cmp.Or(now.KeepWeekly, was.KeepWeekly),
			Compress: cmp.Or(now.Compress, was.Compress), S3: cmp.Or(now.S3, was.S3),
		}))
	})
}

// snapshotSettings returns what the config and the flags say about snapshots. A fault in the config does not stop the backups of
// a node that has run: the settings that it runs with are used, unless the command could delete data or asks for other settings.
func (a *app) snapshotSettings(c *cli.Context, hasRun bool) (v1.Snapshots, error) {
	sources := a.sources(c, clusterinfo.Server)
	loaded, err := config.Load(sources)
	delete(sources.Flags, "data-dir")
	switch rest := config.Rest(err); {
	case err == nil:
		return loaded.Spec.Snapshots, nil
	case rest != nil:
		a.progressf("warning: %v", err)
		return rest.Spec.Snapshots, nil
	case hasRun && slices.Contains([]string{"save", "list", "verify"}, c.Command.Name) && sources.Path == "" && len(sources.Flags) == 0:
		a.progressf("warning: %v\nThe snapshot settings that the node last loaded are used.", err)
		return v1.Snapshots{}, nil
	}
	return v1.Snapshots{}, err
}

func snapshotNamed(c *cli.Context, snapshots backup.Store) restore.Source {
	return restore.Source{Store: snapshots, Name: c.Args().First(), KeyFile: c.String("recovery-key-file")}
}

func (a *app) saveSnapshot(ctx context.Context, c *cli.Context, host restore.Host, snapshots backup.Store) error {
	record, err := host.ServerRecord()
	if err != nil {
		return err
	}
	server := backup.ServerAt(host.Layout, record, host.Self, host.Log)
	var saved []backup.Entry
	switch {
	case !c.IsSet("file"):
		saved, err = snapshots.Add(ctx, server, backup.Manual)
	case c.IsSet("snapshot-dir") || c.IsSet("s3-bucket"):
		return cmdutil.Usagef(c, "--file is the only place that it goes to; leave the others out")
	default:
		saved, err = server.SaveAs(ctx, c.String("file"), *snapshots.Compress)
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

func (a *app) listSnapshots(ctx context.Context, c *cli.Context, _ restore.Host, snapshots backup.Store) error {
	entries, err := snapshots.List(ctx)
	return cmp.Or(a.print(c, append([]backup.Entry{}, entries...), func() { a.table(backup.Table(entries)) }), err)
}

func (a *app) verifySnapshot(ctx context.Context, c *cli.Context, host restore.Host, snapshots backup.Store) error {
	return host.Open(ctx, snapshotNamed(c, snapshots), func(s restore.Opened) error {
		return a.print(c, struct {
			backup.Header
			Revision int64 `json:"revision"`
			Keys     int   `json:"keys"`
		}{s.Header, s.Revision, s.Keys}, func() { fmt.Fprintln(a.stdout, s.Summary()) })
	})
}

func restoreSnapshot(ctx context.Context, c *cli.Context, host restore.Host, snapshots backup.Store) error {
	return host.Restore(ctx, snapshotNamed(c, snapshots))
}

func pruneSnapshots(ctx context.Context, c *cli.Context, host restore.Host, snapshots backup.Store) error {
	return host.Prune(ctx, snapshots, restore.Pruning{Keep: ifSet(c, "keep", c.Int), Manual: c.Bool("manual")})
}
