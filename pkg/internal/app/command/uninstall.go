package command

import (
	"errors"
	"os"
	"syscall"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/security/selinux"
)

func (a *app) uninstallCommand() *cli.Command {
	const purged = "/etc/keelson, " + purged
	return &cli.Command{
		Name: "uninstall", Usage: "delete the node as reset does, and remove the service, the SELinux module and the installed binary",
		Flags: nodeFlags(cmdutil.YesFlag(), purgeFlag(purged)),
		Action: func(c *cli.Context) error {
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			}
			if err := needRoot("uninstalling"); err != nil {
				return err
			}
			consequence, retired := "removes Keelson from this host", retirementOf(c.Context, l)
			if nodestate.HasNode(l) {
				ofNode, _ := loss(l, retired)
				consequence += ", and " + ofNode
			}
			if c.Bool("purge") {
				consequence += purging(l, purged)
			}
			if err := a.confirm(c, consequence); err != nil {
				return err
			}
			ctx := c.Context
			if err := uninstallService(ctx); err != nil {
				return err
			}
			if err := a.holding(ctx, l, func(held *teardown.Node) error {
				if err := retired.carryOut(); err != nil {
					return err
				}
				return held.Uninstall(ctx, c.Bool("purge"))
			}); err != nil {
				return err
			}
			if err := selinux.RemoveModule(ctx, l, a.log()); err != nil {
				return err
			}
			// Remove the binary last, so that a failed uninstall can be run again.
			for _, binary := range []string{l.LocalFile, l.OptFile} {
				if _, err := os.Lstat(binary); err != nil {
					continue
				} else if err := os.Remove(binary); errors.Is(err, syscall.EBUSY) {
					a.progressf("%s is kept, because it is a mount.", binary)
				} else if errors.Is(err, syscall.EROFS) {
					a.progressf("%s is kept, because it is read-only.", binary)
				} else if err != nil {
					return err
				}
			}
			if _, err := os.Stat(l.PackagedFile); err == nil {
				a.progressf("Keelson is uninstalled, but for its package; remove that with the package manager.")
			} else {
				a.progressf("Keelson is uninstalled.")
			}
			return nil
		},
	}
}
