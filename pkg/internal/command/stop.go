package command

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/cluster"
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
			held, err := teardown.Hold(c.Context, l, a.progressf)
			if err != nil {
				return err
			}
			defer held.Close()
			if err := held.Stop(c.Context, true); err != nil {
				return err
			}
			a.progressf("The node is stopped. `keelson %s` starts it again.", cmp.Or(state.Installed(l).Role, cluster.Server))
			return nil
		},
	}
}
