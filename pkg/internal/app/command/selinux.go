package command

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/packaging"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/security/selinux"
)

func (a *app) selinuxCommand() *cli.Command {
	change := func(do func(context.Context) error) cli.ActionFunc {
		return cmdutil.Interruptible(func(ctx context.Context, _ *cli.Context) error {
			if facts.ReadSELinux().Policy == "" {
				return errors.New("this host has no SELinux policy loaded")
			} else if err := needRoot("changing the SELinux policy"); err != nil {
				return err
			}
			return do(ctx)
		})
	}
	return &cli.Command{Name: "selinux", Usage: "manage Keelson's SELinux module", Subcommands: []*cli.Command{
		{
			Name: "install", Usage: "add the module to the host's policy; the packages, the script and `service install` do so themselves",
			Action: change(func(ctx context.Context) error { return selinux.InstallModule(ctx, installed(), a.log()) }),
		},
		{
			Name: "uninstall", Usage: "take the module out of the host's policy",
			Action: change(func(ctx context.Context) error {
				if children, _ := supervise.Children(installed().ChildrenDir); len(children) > 0 {
					return errors.New("the node runs, and would lose its labels; end it first with `keelson stop`")
				}
				return selinux.RemoveModule(ctx, installed(), a.log())
			}),
		},
		{
			Name: "show", Usage: "print the module, in CIL",
			Action: func(*cli.Context) error {
				_, err := a.stdout.Write(packaging.Policy())
				return err
			},
		},
	}}
}
