package command

import (
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
)

func (a *app) upgradeCommand() *cli.Command {
	const longest = 24 * time.Hour
	mover := func(c *cli.Context, on admin) upgrade.Mover { return upgrade.Mover{Caller: a.caller(c, on.Layout)} }
	return &cli.Command{
		Name: "upgrade", Usage: "move this node, or the whole cluster, to another build", ArgsUsage: "FILE|URL",
		Description: "A node that is not healthy with the new build goes back to the old one by itself. Containers keep running.\n" +
			"FILE.sha256 and FILE.minisig are used if they are beside the binary.",
		Flags: nodeFlags(cmdutil.YesFlag(), timeoutFlag(longest),
			&cli.StringFlag{Name: "sha256", Usage: "the binary's `CHECKSUM`"},
			cmdutil.SwitchFlag("dry-run", "check the binary and show what would change; change nothing"),
			cmdutil.SwitchFlag("no-snapshot", "do not save a snapshot first"),
			cmdutil.SwitchFlag("cluster", "upgrade every node: the servers one by one, then the agents"),
			&cli.IntFlag{Name: "batch", Value: 1, Usage: "with --cluster: `N` agents at a time"},
			cmdutil.SwitchFlag("drain", "with --cluster: first evict each node's pods, as their disruption budgets allow"),
			&cli.DurationFlag{Name: "drain-timeout", Value: 10 * time.Minute, Usage: "with --drain: halt if a node takes longer"},
			cmdutil.SwitchFlag("commit", "with --cluster: do not stop before the second step of a minor upgrade")),
		Action: func(c *cli.Context) error {
			if err := checkUpgradeFlags(c); err != nil {
				return err
			}
			return a.asCaller(startUpgrade)(c)
		},
		Subcommands: []*cli.Command{
			{
				Name: "commit", Usage: "take the second step of a minor upgrade, after which there is no way back",
				Description: "A server that does not stay healthy with it takes it back by itself.\n" +
					"After `keelson upgrade --cluster` it does so on every server, and goes on to the agents.",
				Flags:  nodeFlags(cmdutil.YesFlag(), timeoutFlag(longest), cmdutil.SwitchFlag("no-snapshot", "commit this server without saving a snapshot first")),
				Action: a.asAdmin(func(c *cli.Context, on admin) error { return mover(c, on).Commit(c.Context, on, c.Bool("no-snapshot")) }),
			},
			{Name: "status", Usage: "show what each node runs, and how far the cluster's upgrade has come", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.showUpgrade)},
			{
				Name: "resume", Usage: "continue a halted upgrade of the cluster", Flags: nodeFlags(timeoutFlag(longest)),
				Action: a.asAdmin(func(c *cli.Context, on admin) error { return mover(c, on).Steer(c.Context, on, upgrade.Resume) }),
			},
			{
				Name: "abort", Usage: "end the cluster's upgrade, and leave each node on the build that it has", Flags: nodeFlags(timeoutFlag(longest)),
				Action: a.asAdmin(func(c *cli.Context, on admin) error { return mover(c, on).Abort(c.Context, on) }),
			},
		},
	}
}

func checkUpgradeFlags(c *cli.Context) error {
	for _, needs := range [][2]string{{"batch", "cluster"}, {"drain", "cluster"}, {"commit", "cluster"}, {"drain-timeout", "drain"}} {
		if c.IsSet(needs[0]) && !c.Bool(needs[1]) {
			return cmdutil.Usagef(c, "--%s needs --%s", needs[0], needs[1])
		}
	}
	switch {
	case c.NArg() != 1:
		return cmdutil.Usagef(c, "give one argument: the new build's file or URL; or one of: %s", cmdutil.JoinNames(c.Command.Subcommands))
	case c.Int("batch") < 1 || c.Duration("drain-timeout") <= 0:
		return cmdutil.Usagef(c, "--batch and --drain-timeout must be more than 0")
	case c.IsSet("sha256") && c.String("sha256") == "": // for example, from an unset shell variable
		return cmdutil.Usagef(c, "--sha256 must be 64 hexadecimal digits, as sha256sum prints them")
	}
	return nil
}

func startUpgrade(ctx context.Context, c *cli.Context, caller control.Caller) error {
	request := upgrade.Request{From: c.Args().First(), SHA256: c.String("sha256"), DryRun: c.Bool("dry-run"), NoSnapshot: c.Bool("no-snapshot")}
	if c.Bool("cluster") {
		if request.Rollout = (&store.Rollout{Batch: c.Int("batch"), Commit: c.Bool("commit")}); c.Bool("drain") {
			request.Rollout.Drain = c.Duration("drain-timeout")
		}
	}
	return upgrade.Mover{Caller: caller}.Upgrade(ctx, request)
}

func (a *app) showUpgrade(c *cli.Context, on admin) error {
	contents, err := on.Read(c.Context)
	if err != nil {
		return err
	}
	progress := upgrade.ProgressOf(contents)
	return a.print(c, progress, func() {
		a.table(progress.Table())
		fmt.Fprint(a.stdout, progress.Footer())
	})
}

func (a *app) rollbackCommand() *cli.Command {
	return &cli.Command{
		Name: "rollback", Usage: "move this node, or the whole cluster, back to the build before its last upgrade",
		Description: "All data stays as it is now: no snapshot is restored. Containers keep running.",
		Flags:       nodeFlags(cmdutil.YesFlag(), timeoutFlag(24*time.Hour), cmdutil.SwitchFlag("cluster", "undo the last upgrade --cluster: the agents first, then the servers one by one")),
		Action: a.asCaller(func(ctx context.Context, c *cli.Context, caller control.Caller) error {
			return upgrade.Mover{Caller: caller}.Rollback(ctx, c.Bool("cluster"))
		}),
	}
}
