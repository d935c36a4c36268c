package nodeapi

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Servers join etcd one at a time, as learners. A learner gets its vote only once it has caught up and is reachable.
// Until then its failure cannot cost the quorum.

// EtcdMembers reads and changes etcd's list of members.
type EtcdMembers interface {
	Peers(ctx context.Context) ([]etcd.Peer, error)
	AddLearner(ctx context.Context, url string) (id uint64, all []etcd.Peer, err error)
	Promote(ctx context.Context, id uint64) error
	Remove(ctx context.Context, id uint64) error
	Reach(ctx context.Context, peer etcd.Peer) error
}

// memberOf returns the calling server, all of etcd's members, and the server's own member if it has one.
func (c *Cluster) memberOf(ctx context.Context, who caller) (node store.Node, peers []etcd.Peer, own etcd.Peer, err error) {
	if _, node, err = c.identify(ctx, who); err != nil {
		return node, nil, own, err
	} else if node.Role != clusterinfo.Server {
		return node, nil, own, store.Refuse(health.CodeNotAServer, "join as a server, with a server's token", "%s is an agent, and has no place in etcd", node.Name)
	}
	peers, err = c.Etcd.Peers(ctx)
	// Match by address too: the server that added the learner may have failed before it could record the id.
	if i := slices.IndexFunc(peers, func(p etcd.Peer) bool { return p.ID == node.Member || p.Learner && p.Address() == node.Addresses[0] }); i >= 0 {
		own = peers[i]
	}
	return node, peers, own, err
}

// oneLearnerAtATime makes requests wait for each other, so that etcd is not asked for a second learner. etcd would refuse, but
// the refused member stays in its log. After a restart etcd 3.7 dials that member twenty times a second, and logs each failure.
func oneLearnerAtATime() func(*Cluster, context.Context, caller, struct{}) (Membership, error) {
	var turn sync.Mutex
	return func(c *Cluster, ctx context.Context, who caller, in struct{}) (Membership, error) {
		turn.Lock()
		defer turn.Unlock()
		return c.addLearner(ctx, who, in)
	}
}

// addLearner always starts a learner afresh, since etcd cannot always go on from a first start that was cut short.
func (c *Cluster) addLearner(ctx context.Context, who caller, _ struct{}) (Membership, error) {
	node, peers, own, err := c.memberOf(ctx, who)
	switch {
	case err != nil:
		return Membership{}, err
	case own.ID != 0 && !own.Learner:
		return Membership{Voter: true}, nil
	case own.ID != 0:
		if err := c.Etcd.Remove(ctx, own.ID); err != nil {
			return Membership{}, err
		}
	}
	if i := slices.IndexFunc(peers, func(p etcd.Peer) bool { return p.Learner && p != own }); i >= 0 {
		return Membership{}, fmt.Errorf("servers enter etcd one at a time, and it is the turn of %s", peers[i].Address())
	}
	id, peers, err := c.Etcd.AddLearner(ctx, layout.URL(node.Addresses[0], layout.EtcdPeerPort))
	if err != nil {
		return Membership{}, err
	}
	var initial []string
	for _, peer := range peers {
		if peer.ID == id {
			peer.Name = node.Name
		}
		initial = append(initial, peer.Name+"="+peer.URL)
	}
	return Membership{Peers: strings.Join(initial, ",")}, c.Store.UpdateNode(ctx, who.keyID, func(n *store.Node) { n.Member = id })
}

func (c *Cluster) promote(ctx context.Context, who caller, _ struct{}) (Membership, error) {
	node, _, own, err := c.memberOf(ctx, who)
	switch {
	case err != nil:
		return Membership{}, err
	case own.ID == 0 || own.ID != node.Member:
		return Membership{}, store.Refuse(health.CodeLearnerEvicted, "the server is added again automatically", "this server stalled as a learner, and was evicted")
	case !own.Learner:
		return Membership{Voter: true}, nil
	}
	if err := c.Etcd.Reach(ctx, own); err != nil {
		return Membership{}, err
	}
	if err := c.Store.UpdateNode(ctx, who.keyID, func(n *store.Node) { n.Progress++ }); err != nil {
		return Membership{}, err
	}
	if err := c.Etcd.Promote(ctx, own.ID); err != nil {
		return Membership{}, err
	}
	c.Log.Info(fmt.Sprintf("%s is now a voter in etcd", node.Name))
	return Membership{Voter: true}, nil
}

// A learner blocks other servers from joining, so its time is limited.
const (
	// StallLimit is how long a learner may show no progress.
	StallLimit = 30 * time.Second
	// LearnLimit is how long a learner may take to catch up.
	LearnLimit = 15 * time.Minute
)

// Evictor removes a learner that has stalled. It times its own observations, so the servers' clocks need not agree.
type Evictor struct {
	learner  uint64
	progress int
	// first is when the learner was first seen, and since is when it last made progress.
	first, since time.Time
}

// Look checks the learner once, and evicts it if it is out of time. Call it every few seconds while there is a learner.
func (e *Evictor) Look(ctx context.Context, c *Cluster, now time.Time) error {
	peers, err := c.Etcd.Peers(ctx)
	i := slices.IndexFunc(peers, func(p etcd.Peer) bool { return p.Learner })
	if i < 0 {
		*e = Evictor{}
		return err
	}
	contents, err := c.Store.Read(ctx)
	if err != nil {
		return err
	}
	learner := peers[i]
	if learner.ID != e.learner {
		*e = Evictor{learner: learner.ID, first: now, since: now}
	}
	for _, node := range contents.Nodes {
		if node.Member == learner.ID && node.Progress != e.progress {
			e.progress, e.since = node.Progress, now
		}
	}
	switch {
	case now.Sub(e.since) >= StallLimit:
		c.Log.Info(fmt.Sprintf("evicting the learner at %s from etcd: it has shown no progress for %s", learner.Address(), StallLimit))
	case now.Sub(e.first) >= LearnLimit:
		c.Log.Info(fmt.Sprintf("evicting the learner at %s from etcd: it has not caught up in %s", learner.Address(), LearnLimit))
	default:
		return nil
	}
	return c.Etcd.Remove(ctx, learner.ID)
}
