package command

import (
	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/cluster"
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
			consequence, next := "deletes the node and the cluster's data in "+l.DataDir, "`keelson server` starts a new cluster."
			if record := state.Installed(l); record.Removed || record.Tentative() {
				consequence, next = "deletes the node in "+l.DataDir, "The host can join a cluster, or start one."
			} else if record.Role == cluster.Agent || len(state.LoadView(l).Servers) > 1 {
				remove := "`keelson node remove " + record.NodeName + "` on a server"
				consequence = "deletes the node in " + l.DataDir + ", which its cluster still counts on unless you have run " + remove
				next = "If you have not yet, run " + remove + "."
			}
			if err := a.confirm(c, consequence); err != nil {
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
			a.progressf("The node is deleted. %s", next)
			return nil
		},
	}
}
