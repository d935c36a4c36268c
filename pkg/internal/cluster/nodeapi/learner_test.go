package nodeapi

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// membership lists etcd's members by id, a learner with a question mark.
func (r *rig) membership() string {
	peers, _ := r.etcd.Peers(r.t.Context())
	var ids []string
	for _, peer := range peers {
		ids = append(ids, fmt.Sprint(peer.ID, map[bool]string{true: "?"}[peer.Learner]))
	}
	return strings.Join(ids, " ")
}

func (r *rig) wantMembers(want string) {
	r.t.Helper()
	if got := r.membership(); got != want {
		r.t.Fatalf("etcd has %s, want %s", got, want)
	}
}

func (r *rig) addLearner(client *Client, want Membership) {
	r.t.Helper()
	if got, err := client.AddLearner(r.t.Context()); err != nil || got != want {
		r.t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

const twoPeers = "s1=https://192.0.2.1:2380,s2=https://192.0.2.2:2380"

func TestFromLearnerToVoter(t *testing.T) {
	r := newRig(t)
	s2, _ := r.join(clusterinfo.Server, 2)
	s3, _ := r.join(clusterinfo.Server, 3)
	r.addLearner(s2, Membership{Peers: twoPeers})
	_, err := s3.AddLearner(t.Context())
	wantLater(t, err, "it is the turn of 192.0.2.2")
	wantRefusal(t, s3.Promote(t.Context()), "learner-evicted")
	r.wantMembers("1 2?")

	// A learner starts afresh, also if the server that added it died before it could record that.
	r.addLearner(s2, Membership{Peers: twoPeers})
	r.update(func(c *store.Contents) { n := c.Nodes["s2"]; n.Member = 0; c.Nodes["s2"] = n })
	wantRefusal(t, s2.Promote(t.Context()), "learner-evicted")
	r.addLearner(s2, Membership{Peers: twoPeers})

	r.etcd.unreachable.Store(true)
	wantLater(t, s2.Promote(t.Context()), "unreachable")
	r.wantMembers("1 4?")
	r.etcd.unreachable.Store(false)
	for range 2 { // as if the first answer had been lost
		must(t, s2.Promote(t.Context()))
		r.addLearner(s2, Membership{Voter: true})
	}
	r.wantMembers("1 4")

	// Its address is not enough to take a voter's place.
	r.update(func(c *store.Contents) { delete(c.Nodes, "s2") })
	twin, _ := r.join(clusterinfo.Server, 2)
	_, err = twin.AddLearner(t.Context())
	wantLater(t, err, "a member with that URL")
	r.wantMembers("1 4")
}

func TestFourServersJoinAtOnce(t *testing.T) {
	r := newRig(t)
	var waiting []*Client
	for n := range 4 {
		client, _ := r.join(clusterinfo.Server, 2+n)
		waiting = append(waiting, client)
	}
	for range 4 {
		var asking sync.WaitGroup
		for _, client := range waiting {
			asking.Go(func() {
				if _, err := client.AddLearner(t.Context()); Refused(err) != "" {
					t.Errorf("a server would exit: %v", err)
				}
			})
		}
		asking.Wait()
		for _, client := range waiting {
			if err := client.Promote(t.Context()); err != nil {
				wantRefusal(t, err, "learner-evicted")
			}
		}
	}
	r.wantMembers("1 2 3 4 5")
	if r.etcd.refused != 0 {
		t.Errorf("etcd was asked %d times for a learner that it had to refuse", r.etcd.refused)
	}
}

func TestOnlyAStalledLearnerIsEvicted(t *testing.T) {
	r := newRig(t)
	s2, _ := r.join(clusterinfo.Server, 2)
	var evictor Evictor
	now := time.Now()
	look := func(after time.Duration, want string) {
		t.Helper()
		now = now.Add(after)
		must(t, evictor.Look(t.Context(), r.Cluster, now))
		r.wantMembers(want)
	}
	r.addLearner(s2, Membership{Peers: twoPeers})
	look(0, "1 2?")
	r.addLearner(s2, Membership{Peers: twoPeers})
	look(StallLimit, "1 3?")

	r.etcd.behind.Store(true)
	wantLater(t, s2.Promote(t.Context()), "not in sync")
	look(StallLimit, "1 3?")

	r.etcd.unreachable.Store(true)
	wantLater(t, s2.Promote(t.Context()), "unreachable")
	look(StallLimit-1, "1 3?")
	look(1, "1")
	wantRefusal(t, s2.Promote(t.Context()), "learner-evicted")

	r.etcd.behind.Store(false)
	r.etcd.unreachable.Store(false)
	r.addLearner(s2, Membership{Peers: twoPeers})
	look(0, "1 4?")
	must(t, s2.Promote(t.Context()))
	look(StallLimit, "1 4")
}

func TestALearnerThatNeverCatchesUpIsEvicted(t *testing.T) {
	r := newRig(t)
	s2, _ := r.join(clusterinfo.Server, 2)
	r.addLearner(s2, Membership{Peers: twoPeers})
	r.etcd.behind.Store(true)
	var evictor Evictor
	began := time.Now()
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "1 2?"}, {LearnLimit - 1, "1 2?"}, {LearnLimit, "1"}} {
		wantLater(t, s2.Promote(t.Context()), "not in sync")
		must(t, evictor.Look(t.Context(), r.Cluster, began.Add(step.after)))
		r.wantMembers(step.want)
	}
}
