package members

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Removal takes one node out of its cluster.
type Removal struct {
	Name string
	// DrainTimeout limits the eviction of the node's pods. With 0, the node is not drained.
	DrainTimeout time.Duration
	// Force lets the removal go on when the drain fails.
	Force bool
	// Strand lets the removal go on although the node has the only copy of a claim's data.
	Strand bool
	// Confirm is called with those claims once the removal is known to be possible, and before anything changes.
	Confirm func(node store.Node, stranded []string) error
	Log     *slog.Logger
}

// Remove drains a node, writes its tombstone, and deletes its etcd member and its Node object.
// If it is interrupted after the tombstone is written, the servers finish the removal.
func (r *Client) Remove(ctx context.Context, removal Removal) error {
	contents, err := r.Read(ctx)
	if err != nil {
		return err
	}
	node, survivor, err := r.remover().prepare(ctx, contents, removal)
	if err != nil {
		return err
	}
	// This server may be the one that is removed, so the rest goes through a server that stays.
	staying, err := r.through(survivor)
	if err != nil {
		return err
	}
	defer staying.Close()
	return staying.remover().carryOut(ctx, contents, node, removal)
}

// Finish deletes the etcd member and the Node object of a node that has a tombstone. It is safe to repeat.
func (r *Client) Finish(ctx context.Context, node store.Node) error {
	return r.remover().finish(ctx, node)
}

// remover takes the steps of a removal through one server.
type remover struct {
	store *store.Store
	etcd  etcdMembers
	api   apiServers
}

// etcdMembers is the part of etcd.Member that a removal uses.
type etcdMembers interface {
	Survey(ctx context.Context, remembered []clusterinfo.Peer) health.Quorum
	Peers(ctx context.Context) ([]etcd.Peer, error)
	TakeLeadFrom(ctx context.Context, server netip.Addr) error
	Remove(ctx context.Context, id uint64) error
}

// apiServers is what a removal asks of Kubernetes. Roster implements it.
type apiServers interface {
	Serves(ctx context.Context, server netip.Addr) bool
	claimsOn(ctx context.Context, server netip.Addr, name string) ([]string, error)
	accepts(ctx context.Context, server netip.Addr, node store.Node) (bool, error)
	drain(ctx context.Context, removal Removal) error
	deleteNode(ctx context.Context, name string) error
}

func (r *Client) remover() remover { return remover{r.Store, r.Etcd, r} }

// prepare checks a removal and has it confirmed. It changes nothing. survivor is a healthy server that stays.
func (r remover) prepare(ctx context.Context, contents *store.Contents, removal Removal) (node store.Node, survivor netip.Addr, err error) {
	node, err = nodeToRemove(contents, removal.Name)
	if err != nil {
		return node, survivor, err
	}
	healthy, err := survivors(r.etcd.Survey(ctx, contents.View().Servers), node)
	if err != nil {
		return node, survivor, err
	}
	survivor = r.preferServing(ctx, healthy)
	stranded, listErr := r.api.claimsOn(ctx, survivor, node.Name)
	if err := removal.checkClaims(stranded, listErr); err != nil {
		return node, survivor, err
	}
	return node, survivor, removal.Confirm(node, stranded)
}

// nodeToRemove finds the node with a name, or else an unfinished removal of that name.
func nodeToRemove(contents *store.Contents, name string) (store.Node, error) {
	if node, known := contents.Nodes[name]; known {
		return node, nil
	}
	for _, tombstone := range contents.Tombstones {
		if tombstone.Node.Name == name && !tombstone.Finished {
			return tombstone.Node, nil
		}
	}
	return store.Node{}, fmt.Errorf("the cluster has no node named %q; see `keelson node list`", name)
}

// survivors returns the addresses of the healthy voters that stay when a node leaves. It fails if they are no majority.
func survivors(quorum health.Quorum, node store.Node) (healthy []netip.Addr, err error) {
	leaving := MemberOf(quorum, node)
	var down []string
	for _, member := range quorum.Members {
		switch {
		case member.Role == health.Learner || leaving != nil && member == *leaving:
		case member.Healthy:
			address, _ := netip.ParseAddr(member.Address)
			healthy = append(healthy, address)
		default:
			down = append(down, member.Name)
		}
	}
	switch voters := len(healthy) + len(down); {
	case voters == 0:
		return nil, fmt.Errorf("%s is the cluster's only server; to delete the cluster, run `keelson reset` there", node.Name)
	case len(healthy) < etcd.Majority(voters):
		return nil, fmt.Errorf("removing %s would cost the quorum: %d of the %d servers left would be healthy, and %d must be; first bring back or remove %s",
			node.Name, len(healthy), voters, etcd.Majority(voters), strings.Join(down, ", "))
	}
	return healthy, nil
}

// preferServing returns the first of the servers whose API server is ready, or else the last.
func (r remover) preferServing(ctx context.Context, servers []netip.Addr) netip.Addr {
	last := len(servers) - 1
	for _, server := range servers[:last] {
		if r.api.Serves(ctx, server) {
			return server
		}
	}
	return servers[last]
}

// checkClaims refuses a removal that strands claims, or that might because the claims could not be listed.
func (r Removal) checkClaims(stranded []string, listErr error) error {
	switch {
	case r.Strand:
		return nil
	case listErr != nil:
		return fmt.Errorf("look for claims whose data is on %s: %w; --force goes on without knowing", r.Name, listErr)
	case len(stranded) > 0:
		return fmt.Errorf("%s has the only copy of the data of these claims: %s. Their pods can run nowhere else.\n"+
			"Copy the data and delete the claims, or pass --force; the data stays on that host's disk. Nothing was changed", r.Name, strings.Join(stranded, ", "))
	}
	return nil
}

// carryOut removes a node that prepare has returned.
func (r remover) carryOut(ctx context.Context, contents *store.Contents, node store.Node, removal Removal) error {
	if removal.DrainTimeout != 0 {
		if err := r.api.drain(ctx, removal); err != nil && !removal.Force {
			return fmt.Errorf("drain %s: %w\nIt is still a member, and may be cordoned. Run this again, with --force to remove it with its pods, or run `keelson kubectl uncordon %[1]s`", node.Name, err)
		} else if err != nil {
			removal.Log.Warn("going on though the drain failed", "error", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	// A server may have failed during the drain, which can take minutes.
	if _, err := survivors(r.etcd.Survey(ctx, contents.View().Servers), node); err != nil {
		return err
	}
	contents, err := r.store.Update(ctx, func(c *store.Contents) error { c.RevokeNode(node, time.Now().UTC()); return nil })
	if err != nil {
		return err
	}
	tombstone := contents.Tombstones[node.KeyID]
	if tombstone.Finished {
		// Another removal finished during the drain. The name and its Node object may belong to a new node by now.
		return nil
	}
	if node.Role == clusterinfo.Server {
		r.takeLead(ctx, node.Addresses[0], removal.Log)
	}
	r.awaitLockout(ctx, contents.View().Servers, node, removal.Log)
	if err := retry.Until(ctx, func(ctx context.Context) error { return r.finish(ctx, tombstone.Node) }); err != nil {
		return fmt.Errorf("%s is locked out, and the servers will finish its removal when they can: %w", node.Name, err)
	}
	return nil
}

// takeLead moves etcd's leadership away from a server that leaves. Otherwise writes would wait for an election.
func (r remover) takeLead(ctx context.Context, server netip.Addr, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := r.etcd.TakeLeadFrom(ctx, server); err != nil {
		log.Warn("etcd will elect a leader", "error", err)
	}
}

// awaitLockout waits until each API server refuses the node, so that it cannot register again once its Node is deleted.
func (r remover) awaitLockout(ctx context.Context, servers []clusterinfo.Peer, node store.Node, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	var waiting sync.WaitGroup
	for _, server := range servers {
		refuses := func(ctx context.Context) error {
			allowed, err := r.api.accepts(ctx, server.Address, node)
			if allowed {
				return errors.New("still allowed")
			}
			return err
		}
		waiting.Go(func() {
			if !r.api.Serves(ctx, server.Address) {
				log.Info(fmt.Sprintf("%s does not answer; it will lock %s out when it is back", server.Name, node.Name))
			} else if retry.Until(ctx, refuses) != nil {
				log.Warn(fmt.Sprintf("%s still accepts the certificates of %s; see `keelson status` there", server.Name, node.Name))
			}
		})
	}
	waiting.Wait()
}

func (r remover) finish(ctx context.Context, node store.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	peers, err := r.etcd.Peers(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(peers, func(p etcd.Peer) bool { return p.ID == node.Member }) {
		if err := r.etcd.Remove(ctx, node.Member); err != nil {
			return err
		}
	}
	if err := r.api.deleteNode(ctx, node.Name); err != nil {
		return err
	}
	_, err = r.store.Update(ctx, func(c *store.Contents) error {
		if tombstone, ok := c.Tombstones[node.KeyID]; ok {
			tombstone.Finished = true
			c.Tombstones[node.KeyID] = tombstone
		}
		return nil
	})
	return err
}
