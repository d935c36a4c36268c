package command

import (
	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/teardown"
)

func (a *app) resetCommand() *cli.Command {
	return &cli.Command{
		Name: "reset", Usage: "stop the node and delete it, with the cluster's data", Flags: nodeFlags(yesFlag()),
		Description: "The config, the archives in images/, and other files of yours in the data directory are kept.",
		Action: func(c *cli.Context) error {
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			}
			if err := needRoot("a reset"); err != nil {
				return err
			}
			if !state.HasNode(l) {
				a.progressf("There is no node on this host. Nothing was changed.")
				return nil
			}
			if err := a.confirm(c, "deletes the node and the cluster's data in "+l.DataDir); err != nil {
				return err
			}
			held, err := teardown.Hold(c.Context, l, a.progressf)
			if err != nil {
				return err
			}
			defer held.Close()
			if err := held.Reset(c.Context); err != nil {
				return err
			}
			a.progressf("The node is deleted. `keelson server` starts a new cluster.")
			return nil
		},
	}
}
