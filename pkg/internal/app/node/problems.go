package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/ops/diagnose"
)

// A node tells the cluster of its own problems.

const (
	// A look at every component is not free, so a healthy node takes one only when something has changed, and otherwise seldom.
	lookWhenHealthy = time.Minute
	lookOtherwise   = 8 * time.Second
)

// reported is the state in which the node last reported, and when it is to look again in any case.
type reported struct {
	state string
	next  time.Time
}

func (t *tasks) reportProblems(ctx context.Context, r *run) error {
	_, phase := t.current()
	state := fmt.Sprint(phase, r.started, slices.DeleteFunc(r.shared.board.List(), func(p health.Problem) bool { return p.Code == health.CodeNodeReport }))
	for _, name := range components.Children() {
		state += fmt.Sprint(r.shared.children.State(name).PID)
	}
	switch {
	case phase != health.Running && time.Since(r.started) < 20*time.Second: // a start has the host to itself
		return nil
	case state == t.reported.state && time.Now().Before(t.reported.next):
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	status := r.shared.status(ctx)
	err := r.node().Publish(ctx, diagnose.Report(r.in.Layout, status))
	if t.reported = (reported{state, time.Now().Add(lookOtherwise)}); err == nil && status.Healthy {
		t.reported.next = time.Now().Add(lookWhenHealthy)
	}
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return err
	}
	return nil // the check of the Node reports any other failure
}

// sayGoodbye leaves a last report, so that a node without a supervisor does not pass for one without problems.
func sayGoodbye(ctx context.Context, r *run) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = r.node().Publish(ctx, health.Report{Version: health.ReportVersion, Problems: []health.Reported{{Problem: health.Problem{ // the API may be down
		Code: health.CodeNotRunning, Severity: health.Warning, Message: "the supervisor was stopped", Fix: "start it there",
	}}}})
}

// ownReport is what this node adds to a verdict on its cluster.
func (r *run) ownReport(status health.Status) checkup.Own {
	return checkup.Own{Node: r.in.Record.NodeName, Report: diagnose.Report(r.in.Layout, status)}
}
