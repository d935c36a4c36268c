package command

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/service"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/teardown"
)

func (a *app) stopCommand() *cli.Command {
	return &cli.Command{
		Name: "stop", Usage: "end the supervisor, every pod and every component; keep all data", Flags: nodeFlags(),
		Action: func(c *cli.Context) error {
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			}
			if err := needRoot("stopping a node"); err != nil {
				return err
			}
			if err := a.holding(c.Context, l, func(held *teardown.Node) error { return held.Stop(c.Context, true) }); err != nil {
				return err
			}
			a.progressf("The node is stopped. `%s` starts it again.", startCommand(l))
			return nil
		},
	}
}

func startCommand(l layout.Layout) string {
	if service.Enabled() {
		return "systemctl start keelson"
	}
	return "keelson " + string(cmp.Or(state.Installed(l).Role, cluster.Server))
}

// holding runs do while nothing can start the node. The unit goes first, since it would start the supervisor again.
func (a *app) holding(ctx context.Context, l layout.Layout, do func(*teardown.Node) error) error {
	if err := service.With(ctx, func(s service.Systemd) error { return s.Stop(ctx, service.Unit) }); err != nil {
		a.progressf("warning: %v", err)
	}
	return teardown.Hold(ctx, l, a.progressf, do)
}
