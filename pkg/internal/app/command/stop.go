package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func (a *app) stopCommand() *cli.Command {
	return &cli.Command{
		Name: "stop", Usage: "stop the supervisor, every pod and every component; keep all data",
		Description: "Pods leave their Services first, and then get their preStop hooks and their grace period, up to maxGracePeriod.",
		Flags: nodeFlags(
			cmdutil.SwitchFlag("drain", "first cordon the node and evict its pods; its next start uncordons it"),
			cmdutil.SwitchFlag("delete-emptydir-data", "with --drain: also evict pods that have an emptyDir, and lose that"),
			&cli.DurationFlag{Name: "timeout", Value: 10 * time.Minute, Usage: "with --drain: how long the pods may take to leave"}),
		Action: func(c *cli.Context) error {
			if !c.Bool("drain") && (c.IsSet("timeout") || c.IsSet("delete-emptydir-data")) {
				return cmdutil.Usagef(c, "--timeout and --delete-emptydir-data need --drain")
			} else if c.Duration("timeout") <= 0 {
				return cmdutil.Usagef(c, "--timeout must be a time such as 10m")
			}
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			}
			if err := needRoot("stopping a node"); err != nil {
				return err
			}
			if c.Bool("drain") {
				if err := a.onNode(a.drainOwn)(c); err != nil {
					return err
				}
			}
			if err := a.holding(c.Context, l, func(held *teardown.Node) error { return held.Stop(c.Context, true) }); err != nil {
				return err
			}
			a.progressf("The node is stopped. `%s` starts it again.", control.At(l).StartCommand())
			return nil
		},
	}
}

func (a *app) drainOwn(ctx context.Context, c *cli.Context, on local) error {
	ctx, cancel := context.WithTimeout(ctx, c.Duration("timeout"))
	defer cancel()
	if err := (teardown.Drain{Layout: on.layout, DeleteEmptyDirData: c.Bool("delete-emptydir-data"), Log: a.log()}).Run(ctx); err != nil {
		return fmt.Errorf("drain the node: %w\nIt still runs, and may be cordoned. Run this again; or stop it without --drain; or run `keelson node uncordon %s` on a server", err, on.record.NodeName)
	}
	return nil
}

// holding runs do while nothing can start the node. It stops the unit first, because the unit would restart the supervisor.
func (a *app) holding(ctx context.Context, l layout.Layout, do func(*teardown.Node) error) error {
	if err := errors.Join(systemd.With(ctx, func(s systemd.Systemd) error { return s.Stop(ctx, systemd.Unit) }), openrc.Stop(ctx)); err != nil {
		a.progressf("warning: %v", err)
	}
	return teardown.Hold(ctx, l, a.log(), do)
}
