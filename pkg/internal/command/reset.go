package command

import (
	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/cmdline"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/service"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/teardown"
)

func purgeFlag(also string) cli.Flag {
	return &cli.BoolFlag{Name: "purge", Usage: "delete " + also + " too", DisableDefaultText: true}
}

func (a *app) resetCommand() *cli.Command {
	const purged = "volumes, snapshots, image archives, manifests and audit logs"
	return &cli.Command{
		Name: "reset", Usage: "stop the node and delete it, with the cluster's data", Flags: nodeFlags(cmdline.YesFlag(), purgeFlag(purged)),
		Description: "The config is kept, and so are volumes, snapshots and other files of yours in the data directory.",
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
			consequence, next := loss(l)
			if c.Bool("purge") {
				consequence += "; it also deletes " + purged
			}
			if err := a.confirm(c, consequence); err != nil {
				return err
			}
			if err := a.holding(c.Context, l, func(held *teardown.Node) error { return held.Reset(c.Context, c.Bool("purge")) }); err != nil {
				return err
			}
			a.progressf("The node is deleted. %s", next)
			if service.Enabled() {
				a.progressf("%s is still enabled, and makes a new node at the next boot; `keelson uninstall` removes it.", service.Unit)
			}
			return nil
		},
	}
}

// loss says what deleting the node means, and what to do after it.
func loss(l layout.Layout) (consequence, next string) {
	if record := state.Installed(l); record.Removed || record.Tentative() {
		return "deletes the node in " + l.DataDir, "The host can join a cluster, or start one."
	} else if record.Role == cluster.Agent || len(state.LoadView(l).Servers) > 1 {
		remove := "`keelson node remove " + record.NodeName + "` on a server"
		return "deletes the node in " + l.DataDir + ", which its cluster still counts on unless you have run " + remove, "If you have not yet, run " + remove + "."
	}
	return "deletes the node and the cluster's data in " + l.DataDir, "`keelson server` starts a new cluster."
}
