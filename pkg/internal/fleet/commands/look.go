package commands

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/cmdline"
	"keelson.dev/keelson/pkg/internal/fleet"
	"keelson.dev/keelson/pkg/internal/fleet/spec"
)

const adminGroup = "kubeadm:cluster-admins"

func (p program) statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show each host's node; exit 0 only when all are healthy", Flags: flags(limitFlag()),
		Action: p.asking(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, _ *spec.File) error {
			report, err := f.Status(ctx)
			if err != nil {
				return err
			}
			return p.printReport(c, report)
		}),
	}
}

func (p program) diagnoseCommand() *cli.Command {
	return &cli.Command{
		Name: "diagnose", Usage: "look for known faults on each host, and say how to fix them; exit 1 if one is an error",
		Flags: flags(limitFlag(), &cli.StringFlag{Name: "archives", Usage: "also fetch each host's support archive into this `DIR`"}),
		Action: p.asking(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, _ *spec.File) error {
			report, err := f.Diagnose(ctx, c.String("archives"))
			if err != nil {
				return err
			}
			return p.printReport(c, report)
		}),
	}
}

func (p program) printReport(c *cli.Context, report fleet.Report) error {
	if err := p.Print(c, report, func() {
		rows, details := [][]string{{"HOST", "ROLE", "STATE", "NODE", "ADDRESS", "VERSION"}}, ""
		for _, h := range report.Hosts {
			state := h.State
			if h.Reset {
				state += ", marked reset"
			} else if h.Unfinished {
				state += ", apply unfinished"
			}
			rows = append(rows, []string{h.Host, string(h.Role), state, h.Node, h.Address, h.Version})
			for _, problem := range h.Problems {
				if h.State != "unreachable" { // which the events have said
					details += "\n" + h.Host + ": " + problem.String()
				}
			}
		}
		if p.Table(rows); details != "" {
			fmt.Fprintln(p.Out, details)
		}
	}); err != nil || report.Healthy {
		return err
	}
	return cmdline.ErrExitCode{Code: 1}
}

func (p program) kubeconfigCommand() *cli.Command {
	return &cli.Command{
		Name: "kubeconfig", Usage: "print a short-lived kubeconfig: an administrator's, or USER's", ArgsUsage: "[USER]",
		Flags: []cli.Flag{
			fileFlag("the `FILE` that describes the cluster"), acceptFlag(),
			&cli.StringSliceFlag{Name: "group", Usage: "a `GROUP` of USER's"},
			&cli.StringFlag{Name: "ttl", Value: "8h", Usage: "how long it lasts: a `TIME` from 1m to 30d"},
			&cli.StringFlag{Name: "api", Usage: "`URL` of the API", DefaultText: "vip.address, or a server's address"},
		},
		Action: p.asking(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, _ *spec.File) error {
			user, groups := c.Args().First(), c.StringSlice("group")
			if c.NArg() > 1 || user == "" && len(groups) > 0 {
				return cmdline.Usagef(c, "name one user")
			} else if user == "" {
				user, groups = "fleet-admin", []string{adminGroup}
			}
			content, err := f.Kubeconfig(ctx, user, groups, c.String("ttl"), c.String("api"))
			if err == nil {
				_, err = fmt.Fprintln(p.Out, strings.TrimSpace(content))
			}
			return err
		}),
	}
}
