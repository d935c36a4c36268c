package upgrade

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// ErrAborted is how Steer ends when the rollout has been aborted.
var ErrAborted = errors.New("the upgrade is aborted; each node stays on the build that it has")

// Steer changes the cluster's rollout, and shows its progress until it stands still.
func (m Mover) Steer(ctx context.Context, admin membership.Admin, change func(*store.Contents, time.Time) error) error {
	var back bool
	if err := admin.Update(ctx, func(contents *store.Contents) error {
		defer func() { back = contents.Rollout.Phase == store.RollingBack }()
		return change(contents, time.Now().UTC())
	}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	said := map[string]string{}
	say := func(subject, text string) {
		if said[subject] != text {
			said[subject] = text
			m.Log.Info(subject + ": " + text)
		}
	}
	for began := time.Now(); ctx.Err() == nil; retry.Pause(ctx, time.Second) {
		if back { // the operator may run on a server that has gone back to a build without rollbacks
			_ = retry.Within(time.Minute, func(ctx context.Context) error { return Steer(ctx, admin.Store, admin, time.Now().UTC()) })(ctx) // the next round tries again
		}
		contents, err := admin.Read(ctx)
		if err != nil {
			continue // this server's etcd restarts on the way
		}
		progress, rollout := ProgressOf(contents), contents.Rollout
		for _, n := range progress.Nodes {
			if _, active := rollout.Active[n.Name]; n.State != "" && n.State != "Pending" && (active || !back) {
				say(n.Name, strings.TrimSuffix(n.State+": "+n.Detail, ": "))
			}
		}
		switch {
		case back && rollout.Phase != store.RollingBack:
			return m.reportRollback(contents)
		case rollout.Phase == store.Halted:
			return fmt.Errorf("the upgrade has halted: %s\nRemove the cause and run `keelson upgrade resume`, or run `keelson upgrade abort`", rollout.Message)
		case rollout.Phase == store.AwaitingCommit:
			fmt.Fprintf(m.Out, "Every server's control plane runs %s, as the earlier Kubernetes. Go on with `keelson upgrade commit`; `keelson rollback --cluster` works until then.\n", progress.Version)
			return nil
		case rollout.Phase == store.Done:
			fmt.Fprintf(m.Out, "%d of %d nodes run %s (build %s).\n", progress.Upgraded, progress.Total, progress.Version, progress.Build)
			return nil
		case rollout.Phase == store.Aborted && len(rollout.Active) == 0:
			return ErrAborted
		case len(said) == 0 && time.Since(began) > time.Minute:
			say("waiting", "this takes the operator, which a server runs unless its key operator is false")
		}
	}
	return errors.New("the upgrade goes on by itself; see `keelson upgrade status`")
}

// Abort ends the cluster's upgrade, and waits for the nodes that are in the middle of it.
func (m Mover) Abort(ctx context.Context, admin membership.Admin) error {
	if err := m.Steer(ctx, admin, Abort); !errors.Is(err, ErrAborted) {
		return err
	}
	m.Log.Info("The upgrade is aborted. Each node stays on the build that it has.")
	return nil
}

// Table lists what each node runs, for people, with a row of headings.
func (p Progress) Table() [][]string {
	rows := [][]string{{"NAME", "ROLE", "VERSION", "BUILD", "KUBERNETES", "STATE"}}
	for _, n := range p.Nodes {
		rows = append(rows, []string{n.Name, string(n.Role), n.Runs.Version, n.Runs.ID, strings.TrimSuffix(n.Runs.Kubernetes+" as "+n.Runs.Held, " as "), n.State})
	}
	return rows
}

// Footer follows the table. It is empty if the cluster has never been upgraded as a whole.
func (p Progress) Footer() string {
	if p.Phase == "" {
		return ""
	}
	state := strings.TrimSuffix(string(p.Phase)+": "+p.Message, ": ")
	if p.Phase == store.Done && p.Upgraded < p.Total {
		state += fmt.Sprintf(", but only %d of %d nodes run that build now", p.Upgraded, p.Total)
	}
	return fmt.Sprintf("\nThe cluster's upgrade to %s (build %s): %s\n", p.Version, p.Build, state)
}
