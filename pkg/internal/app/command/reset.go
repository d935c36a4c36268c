package command

import (
	"errors"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// purged is what --purge deletes in the data directory and the logs.
const purged = "volumes, snapshots, the recovery key, image archives, manifests and audit logs"

// purging returns the part of a confirmation question that says what --purge also deletes.
func purging(l layout.Layout, what string) string {
	text := "; it also deletes " + what
	if keys := nodestate.RecoveryKeys(l); len(keys) > 0 {
		text += ". Without the recovery key, " + strings.Join(keys, ", ") + ", no snapshot that is kept elsewhere can be restored"
	}
	return text
}

func purgeFlag(also string) cli.Flag {
	return &cli.BoolFlag{Name: "purge", Usage: "delete " + also + " too", DisableDefaultText: true}
}

func (a *app) resetCommand() *cli.Command {
	return &cli.Command{
		Name: "reset", Usage: "stop the node and delete it, with its copy of the cluster's data", Flags: nodeFlags(cmdutil.YesFlag(), purgeFlag(purged)),
		Description: "The config is kept, and so are volumes, snapshots, their key and other files of yours in the data directory.\n" +
			"A server that was removed from its cluster deletes its snapshots and their key too.\n" +
			"keelson.service is disabled, so that the next boot starts no new cluster.",
		Action: func(c *cli.Context) error {
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			}
			if err := needRoot("a reset"); err != nil {
				return err
			}
			if !nodestate.HasNode(l) {
				a.progressf("There is no node on this host. Nothing was changed.")
				return nil
			}
			retired := retirementOf(c.Context, l)
			consequence, next := loss(l, retired)
			if c.Bool("purge") {
				consequence += purging(l, purged)
			}
			if err := a.confirm(c, consequence); err != nil {
				return err
			}
			// Disable the unit first. Otherwise a boot after an interrupted reset would start a new cluster.
			wasEnabled := systemd.Enabled() || openrc.Enabled()
			if err := errors.Join(systemd.With(c.Context, func(s systemd.Systemd) error { return s.Disable(c.Context) }), openrc.Disable(c.Context)); err != nil {
				return err
			}
			if err := a.holding(c.Context, l, func(held *teardown.Node) error {
				if err := retired.carryOut(); err != nil {
					return err
				}
				return held.Reset(c.Context, c.Bool("purge"))
			}); err != nil {
				return err
			}
			a.progressf("The node is deleted. %s", next)
			if wasEnabled {
				a.progressf("%s is disabled; `keelson service install` enables and starts it again.", serviceName())
			}
			return nil
		},
	}
}

// loss says what deleting the node means, and what to do after it.
func loss(l layout.Layout, retired retirement) (consequence, next string) {
	if record := nodestate.Installed(l); record.Removed || retired.key != "" || record.Tentative() {
		return "deletes the node in " + l.DataDir + retired.question(), "The host can join a cluster, or start one."
	} else if record.Role == clusterinfo.Agent || len(nodestate.LoadView(l).Servers) > 1 {
		remove := "`keelson node remove " + record.NodeName + "` on a server"
		return "deletes the node in " + l.DataDir + ", which its cluster still counts on unless you have run " + remove, "If you have not yet, run " + remove + "."
	}
	return "deletes the node and the cluster's data in " + l.DataDir, "`keelson server` starts a new cluster."
}
