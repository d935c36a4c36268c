package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

func buildWith(release string, kubernetes, etcd int) version.Info {
	return version.Info{Version: release, Build: release, Kubernetes: fmt.Sprintf("v1.%d.0", kubernetes), Etcd: fmt.Sprintf("v3.%d.0", etcd)}
}

func TestCheck(t *testing.T) {
	now, next := buildWith("v1.1.0", 36, 6), buildWith("v1.2.0", 37, 7)
	server, agent := Node{Role: clusterinfo.Server, Runs: now, Base: now}, Node{Role: clusterinfo.Agent, Runs: now, Base: now}
	held := Node{Role: clusterinfo.Server, Runs: next, Base: now}
	for _, tc := range []struct {
		node Node
		skew clusterinfo.Skew
		to   version.Info
		want string
	}{
		{server, clusterinfo.Skew{API: 36, Kubelet: 34}, next, "<nil>"},
		{server, clusterinfo.Skew{}, buildWith("v1.0.9", 36, 6), "downgrade"},
		{server, clusterinfo.Skew{}, buildWith("v2.0.0", 35, 6), "downgrade"},
		{server, clusterinfo.Skew{}, buildWith("v2.0.0", 36, 5), "downgrade"},
		{server, clusterinfo.Skew{}, buildWith("v2.0.0", 38, 6), "skips a minor"},
		{server, clusterinfo.Skew{}, buildWith("v2.0.0", 37, 8), "skips a minor"},
		{server, clusterinfo.Skew{API: 35, Kubelet: 35}, next, "another server still offers"},
		{server, clusterinfo.Skew{API: 36, Kubelet: 33}, next, "too far behind"},
		{held, clusterinfo.Skew{}, buildWith("v2.0.0", 38, 7), "is not committed"},
		{held, clusterinfo.Skew{API: 36, Kubelet: 36}, buildWith("v1.2.1", 37, 7), "<nil>"},
		{agent, clusterinfo.Skew{API: 36}, next, "would be ahead"},
		{agent, clusterinfo.Skew{API: 37}, next, "<nil>"},
	} {
		tc.node.Skew = tc.skew
		if err := tc.node.Check(tc.to); !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%+v: %v", tc, err)
		}
	}
	held.Skew.Installed = 36
	if held.CheckCommit() == nil || server.CheckCommit() == nil {
		t.Error("a commit needs something held, and every server upgraded")
	}
}

// fleet is a cluster whose nodes obey at once.
type fleet struct {
	t        *testing.T
	book     *store.Store
	now      time.Time
	mu       sync.Mutex
	cordoned map[string]bool
	// failing and unfit name nodes, and moves lists who moved in each round.
	failing, unfit string
	moves          []string
}

func (f *fleet) Fit(_ context.Context, name string, _ bool) error {
	return map[bool]error{true: errors.New("it is not Ready")}[name == f.unfit]
}

func (f *fleet) Evict(context.Context, string) error { return nil }

func (f *fleet) Cordoned(_ context.Context, name string) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cordoned[name], nil
}

func (f *fleet) Cordon(_ context.Context, name string, on bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cordoned[name] = true; !on {
		delete(f.cordoned, name)
	}
	return nil
}

func (f *fleet) update(change func(*store.Contents, time.Time) error) *store.Contents {
	contents, err := f.book.Update(f.t.Context(), func(c *store.Contents) error { return change(c, f.now) })
	if err != nil {
		f.t.Fatal(err)
	}
	return contents
}

// run gives a word, and returns the moves until the rollout stands still, and its phase and message then.
func (f *fleet) run(word func(*store.Contents, time.Time) error) string {
	f.moves = nil
	r := f.update(word).Rollout
	for ; r.Moves() || r.Phase == store.Aborted && len(r.Active) > 0; f.now = f.now.Add(time.Minute) {
		if err := Steer(f.t.Context(), f.book, f, f.now); err != nil {
			f.t.Fatal(err)
		}
		r = f.update(f.obey).Rollout
	}
	return strings.Join(append(f.moves, string(r.Phase), r.Message), " ")
}

func (f *fleet) obey(c *store.Contents, _ time.Time) error {
	moved := ""
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		node, order := c.Nodes[name], c.Rollout.RequestFor(name, c.Nodes[name].Runs)
		switch {
		case order.ID == "":
		case name == f.failing:
			node.Failed, node.Failure = order.ID, "it broke"
		case order.Back && name == "a3":
			node.Failed, node.Failure = order.ID, errNoPrevious.Error()
		case order.Back:
			node.Runs.ID, moved = "old", moved+name
		case order.Commit:
			node.Runs.Held, moved = "", moved+name+"!"
		default:
			node.Runs.ID, moved = order.Build.ID, moved+name
			if node.Role == clusterinfo.Server {
				node.Runs.Held = "v1.36.0"
			}
		}
		c.Nodes[name] = node
	}
	if moved != "" {
		f.moves = append(f.moves, moved)
	}
	return nil
}

func TestARollout(t *testing.T) {
	f := &fleet{t: t, book: store.New(new(storetest.Database)), now: time.Unix(1.8e9, 0).UTC(), cordoned: map[string]bool{"a1": true}, failing: "s2"}
	f.update(func(c *store.Contents, _ time.Time) error {
		for _, name := range []string{"s1", "s2", "a1", "a2", "a3", "arm"} {
			node := store.Node{Name: name, Role: clusterinfo.Agent, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
			if node.Runs.Platform = map[bool]string{true: "arm64", false: "amd64"}[name == "arm"]; name[0] == 's' {
				node.Role = clusterinfo.Server
			}
			c.Nodes[name] = node
		}
		return nil
	})
	start := func(c *store.Contents, now time.Time) error {
		return Start(c, store.Rollout{Offer: store.Offer{Build: clusterinfo.Build{ID: "new", Platform: "amd64"}}, Batch: 2, Drain: time.Hour}, now)
	}
	expect := func(got, want string, cordoned ...string) {
		t.Helper()
		if now := slices.Sorted(maps.Keys(f.cordoned)); strings.TrimSpace(got) != want || !slices.Equal(now, cordoned) {
			t.Errorf("got %q with %q cordoned, want %q with %q", got, now, want, cordoned)
		}
	}
	expect(f.run(start), "s1 Halted s2 has failed: it broke", "a1", "s2")
	expect(f.run(Abort), "Aborted s2 has failed: it broke", "a1")
	f.failing, f.unfit = "", "s2"
	expect(f.run(start), "Halted s2 has been at the stage Checking for 5m0s: it is not Ready", "a1")
	f.unfit = ""
	expect(f.run(Resume), "s2 AwaitingCommit", "a1")
	expect(f.run(Commit), "s1! s2! a1a2 a3 Done", "a1")
	if progress := ProgressOf(f.update(f.obey)); progress.Upgraded != 5 || progress.Nodes[3].State != "Skipped" {
		t.Errorf("got %+v", progress)
	}

	// The agents go back first, one that cannot is passed over, and a failure never leaves a rollout that could be resumed forward.
	f.failing = "s2"
	expect(f.run(StartRollback), "a1a2 s1 Aborted its rollback has stopped: s2 has failed: it broke", "a1")
	f.failing = ""
	expect(f.run(StartRollback), "s2 Aborted it was rolled back", "a1")
}

func TestANodeThatHasGoneBackGetsNoOrder(t *testing.T) {
	r := store.Rollout{Phase: store.RollingBack, Attempt: "a", Active: map[string]store.Step{"n": {Stage: store.Upgrading}}}
	r.Build.ID, r.SHA256 = "new", "sum"
	if order := r.RequestFor("n", clusterinfo.Build{ID: "old"}); order.ID != "" {
		t.Errorf("an earlier build would take this for an upgrade: %+v", order)
	} else if order := r.RequestFor("n", r.Build); !order.Back || order.SHA256 != "" {
		t.Errorf("got %+v", order)
	}
}

func TestAFinishedUpgradeSaysWhenNodesHaveGoneBack(t *testing.T) {
	for upgraded, want := range map[int]string{2: "Done\n", 0: "Done, but only 0 of 2 nodes run that build now\n"} {
		if got := (Progress{Phase: store.Done, Upgraded: upgraded, Total: 2}).Footer(); !strings.HasSuffix(got, want) {
			t.Errorf("with %d upgraded: %q", upgraded, got)
		}
	}
}
