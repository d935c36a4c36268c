package members

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

// node returns the server sN or the agent aN, at 192.0.2.N.
func node(name string) store.Node {
	n := store.Node{Name: name, Role: clusterinfo.Agent, KeyID: "key-" + name, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2." + name[1:])}}
	if name[0] == 's' {
		n.Role, n.Member = clusterinfo.Server, uint64(name[1]-'0')
	}
	return n
}

// quorumOf reads members such as "s1 s2:down s3:learner".
func quorumOf(members string) (quorum health.Quorum) {
	for text := range strings.FieldsSeq(members) {
		name, state, _ := strings.Cut(text, ":")
		member := health.Member{Name: name, Address: node(name).Addresses[0].String(), Role: health.Voter, Healthy: state != "down"}
		if state == "learner" {
			member.Role = health.Learner
		}
		quorum.Members = append(quorum.Members, member)
	}
	return quorum
}

func TestARemovalNeverCostsTheQuorum(t *testing.T) {
	for _, test := range []struct{ members, leaving, want string }{
		{"s1 s2 s3", "s3", "[192.0.2.1 192.0.2.2]"},
		{"s1 s2", "s1", "[192.0.2.2]"},
		{"s1", "s1", "s1 is the cluster's only server"},
		{"s1", "a9", "[192.0.2.1]"},
		{"s1 s2 s3:down", "s3", "[192.0.2.1 192.0.2.2]"},
		{"s1 s2 s3:down", "s2", "1 of the 2 servers left would be healthy, and 2 must be; first bring back or remove s3"},
		{"s1 s2 s3:down", "a9", "[192.0.2.1 192.0.2.2]"},
		{"s1 s2 s3 s4:down", "s1", "[192.0.2.2 192.0.2.3]"},
		{"s1 s2 s3 s4:down s5:down", "s1", "2 of the 4 servers left would be healthy, and 3 must be; first bring back or remove s4, s5"},
		{"s1 s2:learner", "s1", "s1 is the cluster's only server"},
		{"s1 s2:learner", "s2", "[192.0.2.1]"},
		{"s1 s2 s3:down s4:learner", "s2", "would cost the quorum"},
		{"s1 s2", "s3", "[192.0.2.1 192.0.2.2]"},
	} {
		healthy, err := survivors(quorumOf(test.members), node(test.leaving))
		if got := fmt.Sprint(healthy, err); !strings.Contains(got, test.want) {
			t.Errorf("%s without %s: got %s", test.members, test.leaving, got)
		}
	}
}

// cluster stands in for etcd and the API servers, and records the steps that change them.
type cluster struct {
	t      *testing.T
	store  *store.Store
	quorum health.Quorum

	stranded                                    []string
	claimsErr, drainErr, memberErr, deletionErr error
	duringDrain                                 func()
	// apiDown has no API server. lockoutDelay is how long the others take to see a tombstone.
	apiDown      netip.Addr
	lockoutDelay time.Duration

	mu         sync.Mutex
	steps, log []string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, store: store.New(new(storetest.Database)), quorum: quorumOf("s1 s2 s3")}
	c.update(func(contents *store.Contents) {
		for _, name := range []string{"s1", "s2", "s3", "a9"} {
			contents.Nodes[name] = node(name)
		}
	})
	return c
}

func (c *cluster) update(change func(*store.Contents)) {
	if _, err := c.store.Update(c.t.Context(), func(contents *store.Contents) error { change(contents); return nil }); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) record(to *[]string, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*to = append(*to, fmt.Sprintf(format, args...))
}

func (c *cluster) Survey(context.Context, []clusterinfo.Peer) health.Quorum { return c.quorum }

func (c *cluster) Peers(context.Context) (peers []etcd.Peer, _ error) {
	for _, member := range c.quorum.Members {
		peers = append(peers, etcd.Peer{ID: node(member.Name).Member})
	}
	return peers, nil
}

func (c *cluster) TakeLeadFrom(context.Context, netip.Addr) error {
	c.record(&c.steps, "lead")
	return nil
}

func (c *cluster) Remove(_ context.Context, id uint64) error {
	if c.memberErr != nil {
		return c.memberErr
	}
	c.record(&c.steps, "member %d", id)
	c.quorum.Members = slices.DeleteFunc(c.quorum.Members, func(m health.Member) bool { return node(m.Name).Member == id })
	return nil
}

func (c *cluster) Serves(_ context.Context, server netip.Addr) bool { return server != c.apiDown }

func (c *cluster) claimsOn(context.Context, netip.Addr, string) ([]string, error) {
	return c.stranded, c.claimsErr
}

func (c *cluster) accepts(_ context.Context, _ netip.Addr, node store.Node) (bool, error) {
	tombstone, buried := c.store.Last().Tombstones[node.KeyID]
	return !buried || time.Since(tombstone.Removed) < c.lockoutDelay, nil
}

func (c *cluster) drain(context.Context, Removal) error {
	c.record(&c.steps, "drain")
	if c.duringDrain != nil {
		c.duringDrain()
	}
	return c.drainErr
}

func (c *cluster) deleteNode(ctx context.Context, name string) error {
	if c.deletionErr != nil {
		return c.deletionErr
	}
	if allowed, _ := c.accepts(ctx, netip.Addr{}, node(name)); allowed {
		name += " before the lockout"
	}
	c.record(&c.steps, "Node %s", name)
	return nil
}

// remove does what Roster.Remove does, and returns the steps that were taken.
func (c *cluster) remove(removal Removal) (steps string, err error) {
	c.steps = nil
	removal.Log = logtext.New(func(entry logtext.Entry) { c.record(&c.log, "%s", entry.Text) })
	if removal.Confirm == nil {
		removal.Confirm = func(_ store.Node, stranded []string) error {
			c.record(&c.steps, "confirm %v", stranded)
			return nil
		}
	}
	r, contents := remover{c.store, c, c}, c.store.Last()
	leaving, survivor, err := r.prepare(c.t.Context(), contents, removal)
	if err == nil {
		c.record(&c.steps, "through s%d", survivor.As4()[3])
		err = r.carryOut(c.t.Context(), contents, leaving, removal)
	}
	return strings.Join(c.steps, ", "), err
}

// state is "member", "buried" or "removed".
func (c *cluster) state(name string) string {
	switch tombstone, buried := c.store.Last().Tombstones[node(name).KeyID]; {
	case !buried:
		return "member"
	case !tombstone.Finished:
		return "buried"
	}
	return "removed"
}

func TestRemove(t *testing.T) {
	broken := errors.New("broken")
	const drains = time.Minute
	for _, test := range []struct {
		name               string
		removal            Removal
		given              func(*cluster)
		steps, state, says string
	}{
		{
			name: "an agent", removal: Removal{Name: "a9", DrainTimeout: drains},
			steps: "confirm [], through s1, drain, Node a9", state: "removed",
		}, {
			name: "a server, without a drain", removal: Removal{Name: "s1"},
			steps: "confirm [], through s2, lead, member 1, Node s1", state: "removed",
		}, {
			name: "an unknown name", removal: Removal{Name: "a8"},
			state: "member", says: `no node named "a8"`,
		}, {
			name: "the user says no", removal: Removal{Name: "s1", DrainTimeout: drains, Confirm: func(store.Node, []string) error { return broken }},
			state: "member", says: "broken",
		}, {
			name: "force does not override the quorum", removal: Removal{Name: "s1", DrainTimeout: drains, Force: true, Strand: true},
			given: func(c *cluster) { c.quorum = quorumOf("s1 s2 s3:down") },
			state: "member", says: "would cost the quorum",
		}, {
			name: "a server fails during the drain", removal: Removal{Name: "s1", DrainTimeout: drains},
			given: func(c *cluster) { c.duringDrain = func() { c.quorum = quorumOf("s1 s2 s3:down") } },
			steps: "confirm [], through s2, drain", state: "member", says: "would cost the quorum",
		}, {
			name: "the drain fails", removal: Removal{Name: "a9", DrainTimeout: drains},
			given: func(c *cluster) { c.drainErr = broken },
			steps: "confirm [], through s1, drain", state: "member", says: "It is still a member",
		}, {
			name: "the drain fails, with force", removal: Removal{Name: "a9", DrainTimeout: drains, Force: true},
			given: func(c *cluster) { c.drainErr = broken },
			steps: "confirm [], through s1, drain, Node a9", state: "removed", says: "going on though the drain failed",
		}, {
			name: "a claim would be stranded", removal: Removal{Name: "a9", DrainTimeout: drains, Force: true},
			given: func(c *cluster) { c.stranded = []string{"app/data"} },
			state: "member", says: "the only copy of the data of these claims: app/data",
		}, {
			name: "a claim may be stranded", removal: Removal{Name: "a9", Strand: true},
			given: func(c *cluster) { c.stranded = []string{"app/data"} },
			steps: "confirm [app/data], through s1, Node a9", state: "removed",
		}, {
			name: "the claims cannot be listed", removal: Removal{Name: "a9"},
			given: func(c *cluster) { c.claimsErr = broken },
			state: "member", says: "--force goes on without knowing",
		}, {
			name: "the claims cannot be listed, and may be stranded", removal: Removal{Name: "a9", Strand: true},
			given: func(c *cluster) { c.claimsErr = broken },
			steps: "confirm [], through s1, Node a9", state: "removed",
		}, {
			name: "an API server is down", removal: Removal{Name: "a9"},
			given: func(c *cluster) { c.apiDown = node("s1").Addresses[0] },
			steps: "confirm [], through s2, Node a9", state: "removed", says: "s1 does not answer",
		}, {
			name: "the lockout is slow", removal: Removal{Name: "a9"},
			given: func(c *cluster) { c.lockoutDelay = 5 * time.Second },
			steps: "confirm [], through s1, Node a9", state: "removed",
		}, {
			name: "the lockout never comes", removal: Removal{Name: "a9"},
			given: func(c *cluster) { c.lockoutDelay = time.Hour },
			steps: "confirm [], through s1, Node a9 before the lockout", state: "removed", says: "s2 still accepts the certificates of a9",
		}, {
			name: "the node is replaced during the drain", removal: Removal{Name: "a9", DrainTimeout: drains},
			given: func(c *cluster) {
				c.duringDrain = func() {
					c.update(func(contents *store.Contents) {
						namesake := node("a9")
						contents.Tombstones[namesake.KeyID] = store.Tombstone{Node: namesake, Finished: true}
						namesake.KeyID = "new"
						contents.Nodes["a9"] = namesake
					})
				}
			},
			steps: "confirm [], through s1, drain", state: "removed",
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t)
			if test.given != nil {
				test.given(c)
			}
			steps, err := c.remove(test.removal)
			state, said := c.state(test.removal.Name), fmt.Sprint(err, c.log)
			if steps != test.steps || state != test.state || (err == nil) != (state == "removed") || !strings.Contains(said, test.says) {
				t.Errorf("%s: took the steps %q, left the node %s, and said %s", test.name, steps, state, said)
			}
		})
	}
}

func TestThreeServersShrinkToOne(t *testing.T) {
	c := newCluster(t)
	for _, name := range []string{"s1", "s3"} {
		if steps, err := c.remove(Removal{Name: name}); err != nil || !strings.Contains(steps, "through s2") {
			t.Fatalf("%s: %s, %v", name, steps, err)
		}
	}
	if steps, err := c.remove(Removal{Name: "s2", Force: true, Strand: true}); steps != "" || !strings.Contains(fmt.Sprint(err), "only server") {
		t.Errorf("the last server: %s, %v", steps, err)
	}
	if servers := c.store.Last().View().Servers; len(servers) != 1 || len(c.quorum.Members) != 1 || c.quorum.Members[0].Name != "s2" {
		t.Errorf("the store has %v, and etcd %v", servers, c.quorum.Members)
	}
}

func TestAnInterruptedRemovalIsFinishedLater(t *testing.T) {
	broken := errors.New("broken")
	for interruption, interrupt := range map[string]func(*cluster){
		"etcd keeps the member":  func(c *cluster) { c.memberErr = broken },
		"the API keeps the Node": func(c *cluster) { c.deletionErr = broken },
	} {
		for finisher, finish := range map[string]func(*cluster) error{
			"the servers": func(c *cluster) error { return remover{c.store, c, c}.finish(c.t.Context(), node("s3")) },
			"the user":    func(c *cluster) error { _, err := c.remove(Removal{Name: "s3"}); return err },
		} {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t)
				interrupt(c)
				if _, err := c.remove(Removal{Name: "s3"}); !strings.Contains(fmt.Sprint(err), "the servers will finish") || c.state("s3") != "buried" {
					t.Fatalf("%s: %v, and the node is %s", interruption, err, c.state("s3"))
				}
				c.memberErr, c.deletionErr = nil, nil
				if err := finish(c); err != nil || c.state("s3") != "removed" || len(c.quorum.Members) != 2 || !slices.Contains(c.steps, "Node s3") {
					t.Errorf("%s, finished by %s: %v after the steps %v", interruption, finisher, err, c.steps)
				}
				if _, err := c.remove(Removal{Name: "s3"}); !strings.Contains(fmt.Sprint(err), "no node named") {
					t.Errorf("removing it once more: %v", err)
				}
			})
		}
	}
}
