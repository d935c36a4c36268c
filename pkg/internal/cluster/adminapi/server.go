package adminapi

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// Timeout limits how long the server works on a request.
const Timeout = time.Minute

const longestGrant = 24 * time.Hour

// Cluster holds what the routes need from a running server.
type Cluster struct {
	Fixed       clusterinfo.Fixed
	CA          *x509.Certificate
	RecoveryKey func() (pki.RecoveryKey, error)
	Members     *members.Client
	Log         *slog.Logger
}

// Handler serves Routes. current returns nil until the server has joined its cluster.
func Handler(current func() *Cluster) http.Handler {
	accept := func(r *http.Request) (*Cluster, error) {
		c := current()
		if c == nil {
			return nil, jsonroute.Starting()
		}
		if !c.trusts(r) {
			return nil, store.Refuse(health.CodeNotAdmin, "", "this needs a client certificate of the cluster's CA for the group %s", Group)
		}
		return c, nil
	}
	routes := http.NewServeMux()
	routes.Handle("POST "+CensusRoute, jsonroute.Handle(Timeout, accept, (*Cluster).census))
	routes.Handle("POST "+GrantRoute, jsonroute.Handle(Timeout, accept, (*Cluster).grant))
	routes.Handle("POST "+RemovalRoute, jsonroute.Handle(Timeout, accept, (*Cluster).remove))
	routes.Handle("POST "+RecoveryRoute, jsonroute.Handle(Timeout, accept, (*Cluster).recovery))
	return routes
}

func (c *Cluster) trusts(r *http.Request) bool {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	shown, roots := r.TLS.PeerCertificates[0], x509.NewCertPool()
	roots.AddCert(c.CA)
	_, err := shown.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil && slices.Contains(shown.Subject.Organization, Group)
}

func (c *Cluster) census(ctx context.Context, _ struct{}) (Census, error) {
	contents, err := c.Members.Read(ctx)
	if err != nil {
		return Census{}, err
	}
	peers := contents.View().Servers
	census := Census{Servers: make([]Server, len(peers)), Fixed: c.Fixed.Settings(), Settings: contents.Settings}
	var probes sync.WaitGroup
	for i, peer := range peers {
		census.Servers[i] = Server{Name: peer.Name, Address: peer.Address, Token: contents.Nodes[peer.Name].JoinedWith}
		probes.Go(func() { census.Servers[i].Serves = c.Members.Serves(ctx, peer.Address) })
	}
	census.Etcd = c.Members.Etcd.Survey(ctx, peers)
	probes.Wait()
	for i, peer := range peers {
		if member := members.MemberOf(census.Etcd, contents.Nodes[peer.Name]); member != nil {
			census.Servers[i].Votes, census.Servers[i].Healthy = member.Role != health.Learner, member.Healthy
		}
	}
	return census, nil
}

// recovery gives away nothing that the caller could not have by granting itself a server's token.
func (c *Cluster) recovery(context.Context, struct{}) (Recovery, error) {
	key, err := c.RecoveryKey()
	return Recovery{key.Text()}, err
}

func (c *Cluster) grant(ctx context.Context, g Grant) (struct{}, error) {
	_, err := c.Members.Store.Update(ctx, func(contents *store.Contents) error { return g.apply(contents, time.Now()) })
	return struct{}{}, err
}

func (g Grant) apply(contents *store.Contents, now time.Time) error {
	t, known := contents.Tokens[g.ID]
	switch {
	case !token.IsID(g.ID) || g.Seconds < 0 || g.Seconds > int(longestGrant.Seconds()) || g.Digest != "" && (!g.Role.Valid() || g.Seconds == 0):
		return store.Refuse(health.CodeBadRequest, "correct the grant", "a grant has a token's id, lasts for at most %s, and has a role and a time if it has a digest", longestGrant)
	case g.Digest != "":
		t = store.Token{ID: g.ID, Role: g.Role, Digest: g.Digest, Description: g.Description, Created: now.UTC().Truncate(time.Millisecond), Managed: true}
	case g.Seconds == 0:
		_, _ = contents.Revoke(g.ID) // an unknown token admits nobody either
		return nil
	case !known || t.Revoked:
		return store.Refuse(health.CodeTokenRevoked, "grant a new token", "the token %s was revoked, or expired long ago", g.ID)
	}
	t.Expires = now.UTC().Truncate(time.Second).Add(time.Duration(g.Seconds) * time.Second)
	contents.Tokens[g.ID] = t
	return nil
}

func (c *Cluster) remove(ctx context.Context, removal Removal) (struct{}, error) {
	// Revoke the token first, so that no node can join with it after the search below.
	contents, err := c.Members.Store.Update(ctx, func(contents *store.Contents) error {
		_, _ = contents.Revoke(removal.Token) // the token may not exist
		return nil
	})
	if err != nil {
		return struct{}{}, err
	}
	if node, found := removal.find(contents); found {
		err = c.removeNode(ctx, node)
	}
	if err != nil || len(removal.Dropped) == 0 {
		return struct{}{}, err
	}
	_, err = c.Members.Store.Update(ctx, func(contents *store.Contents) error {
		for _, key := range removal.Dropped {
			_ = contents.RemoveOrphan(key) // another server may still set it
		}
		return nil
	})
	return struct{}{}, err
}

func (c *Cluster) removeNode(ctx context.Context, node store.Node) error {
	return c.Members.Remove(ctx, members.Removal{Name: node.Name, Strand: true, Log: c.Log, Confirm: func(_ store.Node, stranded []string) error {
		if len(stranded) > 0 {
			c.Log.Warn(fmt.Sprintf("the data of these claims goes with %s: %s", node.Name, strings.Join(stranded, ", ")))
		}
		c.Log.Info(fmt.Sprintf("removing the %s %s, as the cluster's manager asks", node.Role, node.Name))
		return nil
	}})
}

// find returns the node to remove, which may be a node whose removal was interrupted.
func (r Removal) find(contents *store.Contents) (store.Node, bool) {
	nodes := slices.Collect(maps.Values(contents.Nodes))
	for _, tombstone := range contents.Tombstones {
		if !tombstone.Finished {
			nodes = append(nodes, tombstone.Node)
		}
	}
	i := slices.IndexFunc(nodes, func(n store.Node) bool { return r.Token != "" && n.JoinedWith == r.Token })
	if i < 0 {
		i = slices.IndexFunc(nodes, func(n store.Node) bool { return n.Role == clusterinfo.Server && n.JoinedWith == "" && n.Name == r.Name })
	}
	if i < 0 {
		return store.Node{}, false
	}
	return nodes[i], true
}
