package command

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
)

func (a *app) repairCommand() *cli.Command {
	flags := func() []cli.Flag { return nodeFlags(cmdutil.YesFlag(), timeoutFlag(15*time.Minute)) }
	run := func(repair func(restore.Host, context.Context) error) cli.ActionFunc {
		return a.asCaller(func(ctx context.Context, _ *cli.Context, caller control.Caller) error {
			return repair(a.restorer(caller), ctx)
		})
	}
	return &cli.Command{Name: "repair", Usage: "repair a lost quorum, a full etcd or a damaged database", Subcommands: []*cli.Command{
		{
			Name: "quorum", Usage: "continue with this server alone, when most servers are lost for good", Flags: flags(), Action: run(restore.Host.RepairQuorum),
			Description: "The cluster goes on from the data that this server has. Servers that come back set theirs aside and join it,\nunless they have committed data since.",
		},
		{
			Name: "etcd", Usage: "set this server's etcd data aside, and copy the data from the other servers",
			Flags: append(flags(), &cli.StringFlag{Name: "from", Usage: "join the server at this `ADDRESS`, even if it has the data of another restore"}),
			Action: a.asCaller(func(ctx context.Context, c *cli.Context, caller control.Caller) error {
				return a.restorer(caller).RepairEtcd(ctx, ifSet(c, "from", c.String))
			}),
		},
		{
			Name: "quota", Usage: "compact and defragment etcd, and let it take writes again", Flags: nodeFlags(),
			Action: a.asAdmin(func(c *cli.Context, on admin) error {
				return a.restorer(a.caller(c, on.Layout)).RepairQuota(c.Context, on)
			}),
		},
		{Name: "containerd", Usage: "set this node's images and containers aside, and start its pods again", Flags: flags(), Action: run(restore.Host.RepairContainerd)},
		{Name: "cancel", Usage: "cancel a restore or repair that waits for the node's next start", Flags: nodeFlags(), Action: run(restore.Host.Cancel)},
	}}
}

func (a *app) restorer(caller control.Caller) restore.Host {
	return restore.Host{Caller: caller, Self: a.self()}
}

// ifSet returns a flag's value, or nil if the flag was not given.
func ifSet[T any](c *cli.Context, name string, get func(string) T) *T {
	if !c.IsSet(name) {
		return nil
	}
	return new(get(name))
}
