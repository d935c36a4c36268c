package command

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/ops/diagnose"
)

func (a *app) statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show the health of this node, or of the whole cluster; exit 0 only when it is healthy",
		Flags: nodeFlags(remotecmd.StatusFlags()...),
		Action: func(c *cli.Context) error {
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			} else if c.Bool("cluster") {
				return remotecmd.ClusterStatus(c, a.terminal(), l.AdminConf, func() checkup.Own { return ownReport(c, l) })
			}
			deadline, err := remotecmd.Deadline(c)
			if err != nil {
				return err
			}
			status, err := control.At(l).AwaitHealth(c.Context, func() bool { return !time.Now().Before(deadline) })
			if err != nil {
				return err
			}
			if err := a.print(c, status, func() { a.printStatus(status) }); err != nil || status.Healthy {
				return err
			}
			return cmdutil.ErrExitCode{Code: 1}
		},
	}
}

// ownReport returns this server's report, unless the user may be asking about another cluster.
func ownReport(c *cli.Context, l layout.Layout) checkup.Own {
	if c.IsSet("kubeconfig") || c.IsSet("context") || cmp.Or(os.Getenv("KUBECONFIG"), l.AdminConf) != l.AdminConf {
		return checkup.Own{}
	}
	status, err := control.At(l).Status(c.Context)
	if err != nil || status.Role != string(clusterinfo.Server) {
		return checkup.Own{}
	}
	return checkup.Own{Node: status.Node, Report: diagnose.Report(l, status)}
}

func (a *app) printStatus(status health.Status) {
	verdict := string(status.Phase)
	if status.Healthy {
		verdict = "healthy"
	} else if status.Phase == health.Running {
		verdict = "unhealthy"
	}
	if status.Node != "" {
		fmt.Fprintf(a.stdout, "%s (%s) is %s. Keelson %s, profile %s, supervisor process %d.\n\n",
			status.Node, status.Address, verdict, status.Version, cmp.Or(status.Profile, profile.Default), status.PID)
	}

	rows := [][]string{{"COMPONENT", "STATE", "RUNS AS", "RESTARTS"}}
	var details []string
	for _, c := range status.Components {
		row := []string{c.Name, "healthy", "", ""}
		switch {
		case c.Cause != "":
			row[1] = "needs " + c.Cause
		case status.Phase == health.Stopped:
			row[1] = c.Detail
		case !c.Healthy:
			row[1], details = "unhealthy", append(details, c.Name+": "+c.Detail)
		}
		if c.PID != 0 {
			row[2], row[3] = fmt.Sprintf("process %d", c.PID), strconv.Itoa(c.Restarts)
		} else if c.Container != "" {
			row[2], row[3] = fmt.Sprintf("container %.13s", c.Container), strconv.Itoa(c.Restarts)
		}
		rows = append(rows, row)
	}
	if len(rows) > 1 {
		a.table(rows)
	}
	if status.Etcd != nil {
		a.printQuorum(*status.Etcd)
	}
	for _, step := range status.Steps {
		if step.State == health.StepRunning && step.WaitingFor != "" {
			details = append(details, fmt.Sprintf("waiting for %s, for %.0fs so far", step.WaitingFor, step.Seconds))
			if step.Detail != "" && !shown(status.Components, step.Detail) {
				details[len(details)-1] += ": " + step.Detail
			}
		}
	}
	for _, problem := range status.Problems {
		details = append(details, problem.String())
	}
	if len(details) > 0 && len(rows) > 1 {
		fmt.Fprintln(a.stdout)
	}
	for _, detail := range details {
		fmt.Fprintln(a.stdout, detail)
	}
}

func (a *app) printQuorum(quorum health.Quorum) {
	rows := [][]string{{"ETCD MEMBER", "ADDRESS", "ROLE", "STATE"}}
	for _, member := range quorum.Members {
		rows = append(rows, []string{member.Name, member.Address, member.Role, cmp.Or(member.Detail, "healthy")})
	}
	if len(quorum.Members) > 0 {
		fmt.Fprintln(a.stdout)
		a.table(rows)
		fmt.Fprintf(a.stdout, "Healthy voters: %d of %d. Failures tolerated: %d.\n", quorum.Healthy, quorum.Voters, quorum.Tolerates)
	}
}

func shown(components []health.Component, detail string) bool {
	for _, c := range components {
		if c.Detail == detail {
			return true
		}
	}
	return false
}
