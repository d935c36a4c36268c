package fleetcmd

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/provision/fleet"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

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
				if h.State != "unreachable" && h.State != "foreign" { // which the events have said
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
	return cmdutil.ErrExitCode{Code: 1}
}
