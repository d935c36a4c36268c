package command

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
)

// steer changes the cluster's rollout, and follows it until it stands still.
func (a *app) steer(c *cli.Context, on admin, change func(*store.Contents, time.Time) error) error {
	if err := on.update(c.Context, func(contents *store.Contents) error { return change(contents, time.Now().UTC()) }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	defer cancel()
	said := map[string]string{}
	say := func(subject, text string) {
		if said[subject] != text {
			said[subject] = text
			a.progressf("%s: %s", subject, text)
		}
	}
	for began := time.Now(); ctx.Err() == nil; time.Sleep(time.Second) {
		// This server's etcd restarts on the way.
		contents, err := on.Read(ctx)
		if err != nil {
			continue
		}
		progress, rollout := upgrade.ProgressOf(contents), contents.Rollout
		for _, n := range progress.Nodes {
			if n.State != "" && n.State != "Pending" {
				say(n.Name, strings.TrimSuffix(n.State+": "+n.Detail, ": "))
			}
		}
		switch {
		case rollout.Phase == store.Halted:
			return fmt.Errorf("the upgrade has halted: %s\nRemove the cause and run `keelson upgrade resume`, or run `keelson upgrade abort`", rollout.Message)
		case rollout.Phase == store.AwaitingCommit:
			fmt.Fprintf(a.stdout, "Every server's control plane runs %s, as the earlier Kubernetes. Go on with `keelson upgrade commit`; `keelson rollback` on each server works until then.\n", progress.Version)
			return nil
		case rollout.Phase == store.Done:
			fmt.Fprintf(a.stdout, "%d of %d nodes run %s (build %s).\n", progress.Upgraded, progress.Total, progress.Version, progress.Build)
			return nil
		case rollout.Phase == store.Aborted && len(rollout.Active) == 0:
			if a.progressf("The upgrade is aborted. Each node stays on the build that it has."); c.Command.Name != "abort" {
				return cmdutil.ErrExitCode{Code: 1}
			}
			return nil
		case len(said) == 0 && time.Since(began) > time.Minute:
			say("waiting", "this takes the operator, which a server runs unless its key operator is false")
		}
	}
	return errors.New("the upgrade goes on by itself; see `keelson upgrade status`")
}

func (a *app) showUpgrade(c *cli.Context, on admin) error {
	contents, err := on.Read(c.Context)
	if err != nil {
		return err
	}
	progress := upgrade.ProgressOf(contents)
	return a.print(c, progress, func() {
		rows := [][]string{{"NAME", "ROLE", "VERSION", "BUILD", "KUBERNETES", "STATE"}}
		for _, n := range progress.Nodes {
			kubernetes := strings.TrimSuffix(n.Runs.Kubernetes+" as "+n.Runs.Held, " as ")
			rows = append(rows, []string{n.Name, string(n.Role), n.Runs.Version, n.Runs.ID, kubernetes, n.State})
		}
		if a.table(rows); progress.Phase != "" {
			fmt.Fprintf(a.stdout, "\nThe cluster's upgrade to %s (build %s): %s\n", progress.Version, progress.Build, strings.TrimSuffix(string(progress.Phase)+": "+progress.Message, ": "))
		}
	})
}
