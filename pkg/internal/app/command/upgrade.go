package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

func (a *app) upgradeCommand() *cli.Command {
	const longest = 24 * time.Hour
	steer := func(change func(*store.Contents, time.Time) error) cli.ActionFunc {
		return a.asAdmin(func(c *cli.Context, on admin) error { return a.steer(c, on, change) })
	}
	return &cli.Command{
		Name: "upgrade", Usage: "move this node, or the whole cluster, to another build", ArgsUsage: "FILE|URL",
		Description: "A node that is not healthy with the new build goes back to the old one by itself. Containers run on throughout.\n" +
			"FILE.sha256 and FILE.minisig are looked for beside the file.",
		Flags: nodeFlags(cmdutil.YesFlag(), timeoutFlag(longest),
			&cli.StringFlag{Name: "sha256", Usage: "the file's `CHECKSUM`"},
			cmdutil.SwitchFlag("dry-run", "check the file and show what would change; change nothing"),
			cmdutil.SwitchFlag("no-snapshot", "go without the snapshot that a server saves first"),
			cmdutil.SwitchFlag("cluster", "upgrade every node: the servers one by one, then the agents"),
			&cli.IntFlag{Name: "batch", Value: 1, Usage: "with --cluster: `N` agents at a time"},
			cmdutil.SwitchFlag("drain", "with --cluster: first evict each node's pods, as their disruption budgets allow"),
			&cli.DurationFlag{Name: "drain-timeout", Value: 10 * time.Minute, Usage: "with --drain: halt if a node takes longer"},
			cmdutil.SwitchFlag("commit", "with --cluster: do not stop before the second step of a minor upgrade")),
		Action: func(c *cli.Context) error {
			if err := checkUpgradeFlags(c); err != nil {
				return err
			}
			return a.onNode(a.upgrade)(c)
		},
		Subcommands: []*cli.Command{
			{
				Name: "commit", Usage: "take the second step of a minor upgrade, after which there is no way back",
				Description: "A server that does not stay healthy with it takes it back by itself.\n" +
					"After `keelson upgrade --cluster` it does so on every server, and goes on to the agents.",
				Flags:  nodeFlags(cmdutil.YesFlag(), timeoutFlag(longest), cmdutil.SwitchFlag("no-snapshot", "commit this server without saving a snapshot first")),
				Action: a.asAdmin(a.commitUpgrade),
			},
			{Name: "status", Usage: "show what each node runs, and how far the cluster's upgrade has come", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.showUpgrade)},
			{Name: "resume", Usage: "go on with the cluster's upgrade where it has halted", Flags: nodeFlags(timeoutFlag(longest)), Action: steer(upgrade.Resume)},
			{Name: "abort", Usage: "end the cluster's upgrade, and leave each node on the build that it has", Flags: nodeFlags(timeoutFlag(longest)), Action: steer(upgrade.Abort)},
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
	case c.Bool("cluster") && c.Bool("no-snapshot"):
		return cmdutil.Usagef(c, "--no-snapshot is for one node")
	case c.IsSet("sha256") && !regexp.MustCompile(`^[0-9a-fA-F]{64}$`).MatchString(c.String("sha256")):
		return cmdutil.Usagef(c, "--sha256 must be 64 hexadecimal digits, as sha256sum prints them")
	}
	return nil
}

// checkIdle refuses to move a node that is being moved.
func checkIdle(l layout.Layout) error {
	switch trial := launcher.Latest(l); {
	case launcher.Committed(l) == "":
		return errors.New("this node has never started; start it with the file that you want")
	case trial.Pending() && node.Supervised(l):
		return fmt.Errorf("the build %s is being tried; wait for the outcome, which `keelson status` shows", trial.Candidate)
	case launcher.Current(l).Committing != "":
		return errors.New("an upgrade's commit is being tried, or waits for the node's next start; see `keelson status`")
	case backup.Ordered(l):
		return errors.New("a restore or repair is under way, or waits for the node's next start")
	case nodestate.LoadView(l).Upgrading && node.Supervised(l):
		return errors.New("the whole cluster is being upgraded; see `keelson upgrade status` on a server, or end that with `keelson upgrade abort`")
	}
	return nil
}

func (a *app) upgrade(ctx context.Context, c *cli.Context, on local) error {
	l, name := on.layout, c.Args().First()
	if address, err := url.Parse(name); err == nil && address.Host != "" {
		name = address.Scheme + "://" + address.Host + address.Path // the rest may be a secret
	}
	if err := checkIdle(l); err != nil {
		return err
	} else if c.Bool("cluster") && on.record.Role != clusterinfo.Server {
		return errors.New("this host is not a server of a cluster; run this on one")
	}
	delivery, err := upgrade.Open(ctx, c.Args().First(), c.String("sha256"))
	var taken upgrade.Taken
	if err == nil {
		taken, err = upgrade.Take(ctx, l, delivery)
	}
	if err != nil {
		return fmt.Errorf("%s: %w. Nothing was changed", name, err)
	}
	if taken.Build == launcher.Committed(l) && !c.Bool("cluster") {
		a.progressf("The node runs %s already.", upgrade.Describe(taken.Info))
		return nil
	}
	if err := a.propose(ctx, c, l, taken.Info, "upgrades"); err != nil || c.Bool("dry-run") {
		return errors.Join(err, taken.Discard(l))
	} else if !c.Bool("cluster") {
		return a.move(ctx, c, l, taken.Info, launcher.Terms{NoSnapshot: c.Bool("no-snapshot")})
	}
	rollout := store.Rollout{Offer: taken.Offer, Batch: c.Int("batch"), Commit: c.Bool("commit")}
	if c.Bool("drain") {
		rollout.Drain = c.Duration("drain-timeout")
	}
	c.Context = ctx
	return a.asAdmin(func(c *cli.Context, on admin) error {
		return a.steer(c, on, func(contents *store.Contents, now time.Time) error { return upgrade.Start(contents, rollout, now) })
	})(c)
}

// propose shows what a build would change, and asks.
func (a *app) propose(ctx context.Context, c *cli.Context, l layout.Layout, to version.Info, verb string) error {
	what := fmt.Sprintf("from %s to %s", upgrade.Describe(launcher.Current(l).Info), upgrade.Describe(to))
	fmt.Fprintf(a.stdout, "Going %s.\n", what)
	if err := upgrade.Preview(ctx, l, to.Build, a.stdout); err != nil || c.Bool("dry-run") {
		return err
	} else if c.Bool("cluster") {
		return a.confirmAtTerminal(c, verb+" every node "+what)
	}
	return a.confirmAtTerminal(c, verb+" this node "+what)
}

// move has the launcher try a build, and reports the outcome.
func (a *app) move(ctx context.Context, c *cli.Context, l layout.Layout, to version.Info, terms launcher.Terms) error {
	if err := launcher.Try(l, to.Build, terms); err != nil {
		return err
	} else if !node.Supervised(l) {
		a.progressf("The node is not running. Its next start tries the build: run `%s`.", startCommand(l))
		return nil
	}
	err := a.follow(ctx, c, l, func() error { return node.Restart(ctx, l) }, func() bool { return !launcher.Latest(l).Pending() })
	switch note := launcher.Current(l); {
	case err != nil:
		return err
	case note.Build != to.Build:
		return fmt.Errorf("the build %s was given up, because %s. The node is healthy, and runs %s",
			to.Build, cmp.Or(launcher.Latest(l).Rejected, "of what `keelson logs` shows"), upgrade.Describe(note.Info))
	case note.Held != "":
		fmt.Fprintf(a.stdout, "The control plane runs %s, as Kubernetes %s. Once every server does, run `keelson upgrade commit`; `keelson rollback` works until then.\n",
			upgrade.Describe(to), launcher.Base(l).Kubernetes)
	default:
		fmt.Fprintf(a.stdout, "The node is healthy, and runs %s.\n", upgrade.Describe(to))
	}
	return nil
}

func (a *app) commitUpgrade(c *cli.Context, on admin) error {
	const final = ", after which only a snapshot leads back"
	ctx, l := c.Context, on.layout
	// Without etcd it can still be the way out, when the held build is damaged.
	contents, _ := on.Read(ctx)
	if contents != nil && contents.Rollout.Busy() && !c.Bool("no-snapshot") {
		if err := a.confirmAtTerminal(c, "moves every node to Kubernetes "+contents.Rollout.Build.Kubernetes+final); err != nil {
			return err
		}
		return a.steer(c, on, upgrade.Commit)
	}
	here := upgrade.Here(l)
	if contents != nil {
		// This server's own word may still be on its way.
		own := contents.Nodes[on.record.NodeName]
		own.Runs = upgrade.BuildOf(here.Runs, here.Base)
		contents.Nodes[on.record.NodeName] = own
		here.Skew = contents.View().Skew
	}
	if err := cmp.Or(checkIdle(l), here.CheckCommit()); err != nil {
		return err
	} else if err := a.confirmAtTerminal(c, "moves all of this server to Kubernetes "+here.Runs.Kubernetes+final); err != nil {
		return err
	} else if err := node.CommitUpgrade(ctx, l, here, launcher.Terms{NoSnapshot: c.Bool("no-snapshot")}, a.progressf); err != nil {
		return err
	} else if !node.Supervised(l) {
		a.progressf("The node is not running. Its next start does it: run `%s`.", startCommand(l))
		return nil
	}
	if err := a.follow(ctx, c, l, func() error { return node.Restart(ctx, l) }, func() bool {
		children, _ := supervise.Children(l.ChildrenDir)
		note := launcher.Current(l)
		return note.Committing == "" && strings.HasPrefix(children[component.Etcd].Spec.Path, l.VersionDir(cmp.Or(note.Held, note.Build)))
	}); err != nil {
		return err
	} else if why := launcher.Current(l).CommitFailed; why != "" {
		return fmt.Errorf("the commit was taken back, and the server is healthy as it was before, because %s", why)
	}
	fmt.Fprintf(a.stdout, "All of this server runs %s. Commit any other servers, and then upgrade the agents.\n", upgrade.Describe(here.Runs))
	return nil
}

func (a *app) rollbackCommand() *cli.Command {
	return &cli.Command{
		Name: "rollback", Usage: "move this node back to the build before its last upgrade",
		Description: "All data stays as it is now: no snapshot is restored. Containers run on throughout.",
		Flags:       nodeFlags(cmdutil.YesFlag(), timeoutFlag(time.Hour)),
		Action: a.onNode(func(ctx context.Context, c *cli.Context, on local) error {
			l := on.layout
			previous := launcher.Current(l).Previous
			if err := checkIdle(l); err != nil {
				return err
			} else if previous == "" {
				return errors.New("there is no build to go back to: the node has not been upgraded, has gone back already, or has committed a minor upgrade")
			} else if err := launcher.Mend(l, previous); err != nil {
				return fmt.Errorf("the build %s cannot be used: %w", previous, err)
			}
			to, err := upgrade.Probe(ctx, l, previous)
			if err == nil {
				err = a.propose(ctx, c, l, to, "takes")
			}
			if err != nil {
				return err
			}
			return a.move(ctx, c, l, to, launcher.Terms{})
		}),
	}
}
