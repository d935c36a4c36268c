package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// A node's part in an upgrade.

// SaveBeforeUpgrade saves a server's snapshot. It is enough that the directory has it.
func SaveBeforeUpgrade(ctx context.Context, l layout.Layout, logf func(format string, args ...any)) error {
	record, err := nodestate.LoadRecord(l)
	if err != nil || record == nil || record.Role != clusterinfo.Server || !record.Created {
		return err
	}
	upkeep, err := nodestate.LoadUpkeep(l)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	saved, err := backup.NewShelf(l, upkeep.Snapshots).Add(ctx, Backups(l, *record, version.Info{}, logf), backup.Upgrade)
	if len(saved) == 0 {
		return fmt.Errorf("no snapshot could be saved first: %w", err)
	} else if logf("saved the snapshot %s", saved[0].Location); err != nil {
		logf("warning: %v", err)
	}
	return nil
}

// CommitUpgrade has a server's next start take the second step of a minor upgrade, on trial.
func CommitUpgrade(ctx context.Context, l layout.Layout, here upgrade.Node, terms launcher.Terms, logf func(format string, args ...any)) error {
	if err := here.CheckCommit(); err != nil {
		return err
	} else if !terms.NoSnapshot {
		if err := SaveBeforeUpgrade(ctx, l, logf); err != nil {
			return fmt.Errorf("%w. Nothing was changed; `keelson upgrade commit --no-snapshot` on this server goes on without one", err)
		}
	}
	if err := launcher.Mend(l, here.Base.Build); err != nil {
		logf("warning: the commit cannot be taken back, since the earlier build is damaged: %v", err)
		return launcher.Release(l)
	}
	return launcher.BeginCommit(l, terms.Order)
}

// prepareTrial is the committed build's last word, however the candidate has come to the node.
func prepareTrial(ctx context.Context, l layout.Layout, candidate string, terms launcher.Terms, logf func(format string, args ...any)) error {
	info, err := upgrade.Probe(ctx, l, candidate)
	if err != nil || candidate == launcher.Current(l).Previous {
		return err
	} else if err := upgrade.Here(l).Check(info); err != nil || terms.NoSnapshot {
		return err
	}
	return SaveBeforeUpgrade(ctx, l, logf)
}

// handOver returns a StagedError if another build is committed, and can try this one.
func (s *supervisor) handOver(node *prepared) error {
	l, committed := node.Layout, launcher.Committed(node.Layout)
	switch {
	case s.OnTrial || !node.record.Created || committed == "" || committed == s.Build.Info.Build:
		return nil
	case launcher.CanFallBack(l, s.Build.Info.Build):
		if err := launcher.Stage(l, s.Build.Payload); err != nil {
			s.report.logf("warning: this file cannot be tried, and the node runs the build that it had: %v", err)
		}
		return &StagedError{l}
	case launcher.Current(l).Previous == s.Build.Info.Build:
		return nil
	}
	return upgrade.Here(l).Check(s.Build.Info)
}

// attend tells the cluster what the node runs, and carries out what an upgrade of the cluster asks of it.
func (s *supervisor) attend() func(context.Context, *pass) error {
	var (
		report, told store.Report
		toldIn       int64
	)
	return func(ctx context.Context, p *pass) error {
		if _, phase := s.current(); phase != health.Running || p.origin.Committing != "" {
			return nil
		}
		report.Runs = upgrade.BuildOf(p.input.Build, p.held())
		fail := func(order, why string) { report.Failed, report.Failure = order, fmt.Sprintf("%.1000s", why) }
		if trial := launcher.Latest(p.Layout); trial.Pending() {
			return nil
		} else if report.Failed == "" && trial.Order != "" {
			fail(trial.Order, trial.Rejected)
		} else if report.Failed == "" && p.origin.CommitOrder != "" {
			fail(p.origin.CommitOrder, p.origin.CommitFailed)
		}
		view := nodestate.LoadView(p.Layout)
		if report == told && view.Epoch == toldIn && !view.Upgrading {
			return nil
		}
		order, err := p.report(ctx, report)
		if err != nil {
			return nil // it shows as the failure of etcd, or of following the cluster
		}
		told, toldIn = report, view.Epoch
		if order.ID == "" || order.ID == report.Failed || order.Build.ID == report.Runs.ID && (!order.Commit || report.Runs.Held == "") {
			return nil
		}
		switch err := p.obey(ctx, order); {
		case err == nil:
			signal(s.restarting)
		case errors.Is(err, nodeapi.ErrUnavailable):
			return err
		default:
			p.logf("warning: the cluster's upgrade to %s has failed here: %v", order.Build.Version, err)
			fail(order.ID, err.Error())
		}
		return nil
	}
}

func (p *pass) report(ctx context.Context, report store.Report) (store.Order, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if p.isServer() {
		return p.clients.roster.Registry.Report(ctx, p.key.ID, report)
	}
	return p.clients.nodeAPI.Report(ctx, report)
}

// obey leaves an order for the node's next start.
func (p *pass) obey(ctx context.Context, order store.Order) error {
	l := p.Layout
	if order.Commit {
		p.logf("committing the upgrade to %s, as the cluster asks", order.Build.Version)
		return CommitUpgrade(ctx, l, upgrade.Here(l), launcher.Terms{Order: order.ID}, p.logf)
	} else if !payload.IsID(order.Build.ID) || order.SHA256 == "" {
		return errors.New("the order names no build")
	}
	// What a server has to hand out, it need not fetch.
	delivery := upgrade.Delivery{Size: -1, Checksums: order.SHA256, Signature: order.Signature}
	sum, _ := payload.Checksum(launcher.Path(l, order.Build.ID))
	var err error
	if sum == order.SHA256 {
		delivery.Body, err = os.Open(launcher.Path(l, order.Build.ID))
	} else {
		delivery.Body, delivery.Size, err = p.clients.nodeAPI.Download(ctx, order.Build.ID)
	}
	if err != nil {
		return err
	}
	p.logf("upgrading to %s, as the cluster asks", order.Build.Version)
	taken, err := upgrade.Take(ctx, l, delivery)
	if err != nil {
		return err
	}
	return launcher.Try(l, taken.Build, launcher.Terms{Order: order.ID})
}

// builds names those that run the cluster's built-in pods, or is empty until each platform has one.
func (p *pass) builds(ctx context.Context) string {
	contents, byPlatform := p.contents(ctx), map[string]string{}
	if contents == nil {
		return ""
	}
	for _, node := range contents.Nodes {
		if runs := node.Runs; runs.Held != "" || cmp.Or(byPlatform[runs.Platform], runs.ID) != runs.ID {
			return ""
		} else if runs.ID != "" {
			byPlatform[runs.Platform] = runs.ID
		}
	}
	return strings.Join(slices.Sorted(maps.Values(byPlatform)), ",")
}

func warnOfHalt(_ context.Context, _ *pass, contents *store.Contents) error {
	if r := contents.Rollout; r.Phase == store.Halted {
		return health.Problems{{
			Severity: health.Warning, Message: "the cluster's upgrade to " + r.Build.Version + " has halted: " + r.Message,
			Fix: "remove the cause, and run `keelson upgrade resume`; or run `keelson upgrade abort`",
		}}
	}
	return nil
}
