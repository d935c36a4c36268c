package fleetcmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/provision/fleet"
	"keelson.dev/keelson/pkg/internal/provision/fleet/kubeconfig"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

const adminGroup = "kubeadm:cluster-admins"

func (p program) kubeconfigCommand() *cli.Command {
	return &cli.Command{
		Name: "kubeconfig", Usage: "print a short-lived kubeconfig, or add it to yours: an administrator's, or USER's", ArgsUsage: "[USER]",
		Flags: []cli.Flag{
			fileFlag(describes), acceptFlag(),
			cmdutil.SwitchFlag("merge", "add it to the first file of KUBECONFIG, or to ~/.kube/config"),
			&cli.StringFlag{Name: "name", Usage: "the cluster's `NAME` in the kubeconfig", DefaultText: "the fleet's"},
			&cli.StringSliceFlag{Name: "group", Usage: "a `GROUP` of USER's"},
			&cli.StringFlag{Name: "ttl", Value: "8h", Usage: "how long it lasts: a `TIME` from 1m to 30d"},
			&cli.StringFlag{Name: "api", Usage: "`URL` of the API", DefaultText: "vip.address, or a server's address"},
		},
		Action: p.asking(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, file *spec.File) error {
			user, groups, name := c.Args().First(), c.StringSlice("group"), cmp.Or(c.String("name"), file.Name)
			contextName := user + "@" + name
			if c.NArg() > 1 || user == "" && len(groups) > 0 {
				return cmdutil.Usagef(c, "name one user")
			} else if user == "" {
				user, groups, contextName = "fleet-admin", []string{adminGroup}, name
			}
			signed, err := f.Kubeconfig(ctx, user, groups, c.String("ttl"), c.String("api"))
			if err != nil {
				return err
			}
			named, err := kubeconfig.Named(signed, name, user+"@"+name, contextName)
			if err != nil {
				return err
			} else if c.Bool("merge") {
				return p.merge(named)
			}
			content, err := named.YAML()
			if err == nil {
				_, err = p.Out.Write(content)
			}
			return err
		}),
	}
}

func (p program) merge(named *kubeconfig.File) error {
	path, err := kubeconfig.Own()
	if err != nil {
		return err
	}
	current, err := named.MergeInto(path)
	if err != nil {
		return err
	}
	if fmt.Fprintf(p.Err, "%s has the context %s.\n", path, named.Current); current != named.Current {
		fmt.Fprintf(p.Err, "The current one is still %s. Switch with `kubectl config use-context %s`.\n", current, named.Current)
	}
	return nil
}
