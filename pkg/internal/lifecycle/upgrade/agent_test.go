package upgrade

import (
	"context"
	"errors"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

// agentRig is a node on the build "old", in a cluster that answers every report with order.
type agentRig struct {
	agent   Agent
	host    Host
	order   store.UpgradeRequest
	failure error
	reports []store.Report
	did     []string
}

func newAgentRig(t *testing.T) *agentRig {
	r := &agentRig{order: store.UpgradeRequest{ID: "first", Offer: store.Offer{Build: clusterinfo.Build{ID: "new"}}}}
	r.host = Host{
		Runs: clusterinfo.Build{ID: "old"}, View: clusterinfo.View{Upgrading: true}, Log: logtext.To(t.Output()),
		Report: func(_ context.Context, report store.Report) (store.UpgradeRequest, error) {
			r.reports = append(r.reports, report)
			return r.order, nil
		},
		Prepare: func(_ context.Context, order store.UpgradeRequest) error {
			r.did = append(r.did, order.ID)
			return r.failure
		},
		Restart: func() { r.did = append(r.did, "restart") },
	}
	return r
}

func TestWhatTheAgentDoes(t *testing.T) {
	for name, test := range map[string]struct {
		given     func(*agentRig)
		did, told string
	}{
		"an order is carried out": {func(r *agentRig) {
			r.host.Restart = func() { r.did, r.host.Trial.Candidate = append(r.did, "restart"), "new" }
		}, "first restart", ""},
		"no order":                                {func(r *agentRig) { r.order = store.UpgradeRequest{} }, "", ""},
		"the node has that build":                 {func(r *agentRig) { r.host.Runs.ID = "new" }, "", ""},
		"a commit with nothing held":              {func(r *agentRig) { r.host.Runs.ID, r.order.Commit = "new", true }, "", ""},
		"a failure is reported, and not repeated": {func(r *agentRig) { r.failure = errors.New("no room") }, "first", "first: no room"},
		"servers that are down are asked again":   {func(r *agentRig) { r.failure = nodeapi.ErrUnavailable }, "first first first", ""},
		"a build that was given up is not retried": {func(r *agentRig) {
			r.host.Trial.Candidate, r.host.Trial.Rejected, r.host.Trial.Order = "new", "crashed", "first"
		}, "", "first: crashed"},
		"a commit that was taken back likewise": {func(r *agentRig) { r.host.Metadata.CommitOrder, r.host.Metadata.CommitFailed = "first", "crashed" }, "", "first: crashed"},
		"a resumed upgrade is a new order": {func(r *agentRig) {
			r.host.Trial.Candidate, r.host.Trial.Rejected, r.host.Trial.Order, r.order.ID, r.failure = "new", "crashed", "first", "second", errors.New("no room")
		}, "second", "second: no room"},
	} {
		r := newAgentRig(t)
		test.given(r)
		for range 3 {
			if err := r.agent.Sync(t.Context(), r.host); err == nil {
				t.Errorf("%s: the agent rests during an upgrade", name)
			}
		}
		last := r.reports[len(r.reports)-1]
		if did, told := strings.Join(r.did, " "), strings.TrimPrefix(last.Failed+": "+last.Failure, ": "); did != test.did || told != test.told {
			t.Errorf("%s: it did %q and reported %q", name, did, told)
		}
	}
}

func TestAnIdleAgentReportsOnce(t *testing.T) {
	r := newAgentRig(t)
	r.order, r.host.View = store.UpgradeRequest{}, clusterinfo.View{}
	_ = r.agent.Sync(t.Context(), r.host)
	if err := r.agent.Sync(t.Context(), r.host); err != nil || len(r.reports) != 1 {
		t.Errorf("got %v after %d reports", err, len(r.reports))
	}
	// A restored cluster has forgotten the report.
	r.host.View.Epoch++
	if _ = r.agent.Sync(t.Context(), r.host); len(r.reports) != 2 {
		t.Errorf("got %d reports", len(r.reports))
	}
}

func TestTheAgentIsSilentDuringATrial(t *testing.T) {
	r := newAgentRig(t)
	r.host.Metadata.Committing = launcher.AllButEtcd
	if err := r.agent.Sync(t.Context(), r.host); !errors.Is(err, controller.ErrPending) || len(r.reports) > 0 {
		t.Errorf("got %v after %d reports", err, len(r.reports))
	}
}
