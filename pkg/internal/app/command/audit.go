package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/packaging"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

func (a *app) auditCommand() *cli.Command {
	return &cli.Command{
		Name: "audit", Usage: "check this running node against the CIS benchmark; exit 1 if one fails",
		Description: "It looks at this node and, on a server, at the cluster's objects. Run it on every node.",
		Flags: nodeFlags(cmdutil.OutputFlag("junit"),
			&cli.StringSliceFlag{Name: "only", Usage: "run the control or section `ID`, such as 1.2.16 or 4"},
			cmdutil.SwitchFlag("kube-bench-config", "print a config that tells kube-bench this node's paths, and run nothing"),
			&cli.BoolFlag{Name: "list", Usage: "list the controls, and run none", DisableDefaultText: true}),
		Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
			if c.Bool("kube-bench-config") {
				l, err := a.nodeLayout(c)
				if err == nil {
					_, err = fmt.Fprint(a.stdout, strings.ReplaceAll(packaging.KubeBenchConfig(), config.DefaultDataDir, l.DataDir))
				}
				return err
			}
			checks, err := a.chosenChecks(c)
			if err != nil {
				return err
			} else if c.Bool("list") {
				return a.listChecks(c, checks)
			}
			report, err := a.audit(ctx, c, checks)
			if err == nil && c.String("output") == "junit" {
				err = report.WriteJUnit(a.stdout)
			} else if err == nil {
				err = a.print(c, report, func() { a.printReport(report) })
			}
			if err == nil && !report.Passed {
				return cmdutil.ErrExitCode{Code: 1}
			}
			return err
		}),
	}
}

func (a *app) chosenChecks(c *cli.Context) ([]audit.Check, error) {
	if len(a.Checks) == 0 {
		return nil, errors.New("this build has no audit checks")
	} else if !c.IsSet("only") {
		return a.Checks, nil
	}
	only := strings.Split(strings.Join(c.StringSlice("only"), ","), ",")
	within := func(check audit.Check, id string) bool { return strings.HasPrefix(check.ID+".", id+".") }
	for _, id := range only {
		if !slices.ContainsFunc(a.Checks, func(check audit.Check) bool { return within(check, id) }) {
			return nil, cmdutil.Usagef(c, "there is no control %q; --list shows them", id)
		}
	}
	return slices.DeleteFunc(slices.Clone(a.Checks), func(check audit.Check) bool {
		return !slices.ContainsFunc(only, func(id string) bool { return within(check, id) })
	}), nil
}

func (a *app) listChecks(c *cli.Context, checks []audit.Check) error {
	if c.String("output") == "junit" {
		return cmdutil.Usagef(c, "--list has no results to write as junit")
	}
	var (
		rows [][]string
		list []map[string]string
	)
	for _, check := range checks {
		rows, list = append(rows, []string{check.ID, check.Title}), append(list, map[string]string{"id": check.ID, "title": check.Title})
	}
	return a.print(c, list, func() { a.table(rows) })
}

func (a *app) audit(ctx context.Context, c *cli.Context, checks []audit.Check) (report audit.Report, err error) {
	l, err := a.nodeLayout(c)
	if err == nil {
		err = needRoot("an audit")
	}
	if err != nil {
		return report, err
	}
	record, err := nodestate.LoadRecord(l)
	if err != nil {
		return report, err
	} else if record == nil {
		return report, errors.New("this host is not a node, and an audit looks at one that runs")
	}
	runtime, err := cri.Connect(l.ContainerdSocket)
	if err != nil {
		return report, err
	}
	defer runtime.Close()
	env, kubeconfig := audit.Env{Layout: l.NodeLayout, Server: record.Role == clusterinfo.Server, Process: audit.Processes(ctx, l, runtime)}, l.AdminConf
	if !env.Server {
		kubeconfig = l.Kubeconfig(component.Kubelet)
	}
	if env.Clientset, err = connect(kubeconfig); err != nil {
		return report, err
	}
	report = audit.Run(ctx, record.NodeName, checks, env)
	return report, ctx.Err()
}

func (a *app) printReport(report audit.Report) {
	rows := [][]string{{"ID", "RESULT", "CONTROL"}}
	for _, finding := range report.Controls {
		if finding.Result == "not-applicable" {
			continue
		}
		result := finding.Result
		if result == "fail" {
			result = "FAIL"
		}
		rows = append(rows, []string{finding.ID, result, finding.Title}, []string{"", "", "  " + strings.Join(strings.Fields(finding.Detail), " ")})
		if finding.Fix != "" {
			rows = append(rows, []string{"", "", "  fix: " + finding.Fix})
		}
	}
	a.table(rows)
	var counts []string
	for _, name := range audit.Names() {
		counts = append(counts, fmt.Sprintf("%d %s", report.Counts[name], name))
	}
	for _, name := range report.Benchmarks {
		fmt.Fprintf(a.stdout, "\nThe numbers are those of the %s.", name)
	}
	fmt.Fprintf(a.stdout, "\n%s: %s.\n", report.Node, strings.Join(counts, ", "))
}
