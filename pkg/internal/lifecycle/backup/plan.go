package backup

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Site is the host on which a restore is requested.
type Site struct {
	Layout layout.Layout
	// Record is zero on a blank host.
	Record nodestate.Record
	View   clusterinfo.View
	// Member is set if the host really is the server that its cluster knows. Only then may it act for that cluster.
	Member bool
	// Quorum is a connection to the cluster's etcd. It is nil unless Member is set and the cluster has a quorum.
	Quorum *Quorum
}

// isMember returns false for a blank host. It also returns false for a copy of a server's disk, because that host lacks the address
// that the cluster knows.
func isMember(record nodestate.Record, view clusterinfo.View, network facts.Network) bool {
	known, _ := view.Find(record.NodeName)
	_, has := network.Lookup(cmp.Or(known.Address, record.Address))
	return record.Role == clusterinfo.Server && has
}

// Inspect describes this host. It calls other servers only if the host is a member. The caller must close the Site.
func Inspect(ctx context.Context, l layout.Layout, record nodestate.Record, secrets *pki.Secrets) (*Site, error) {
	network, err := facts.ReadNetwork()
	if err != nil {
		return nil, err
	}
	site := &Site{Layout: l, Record: record}
	if record.Role == clusterinfo.Server {
		site.View = nodestate.LoadView(l)
	}
	if site.Member = isMember(record, site.View, network); site.Member {
		site.Quorum = FindQuorum(ctx, secrets, site.View.Servers, record.Epoch)
	}
	return site, nil
}

// Close closes the connection to etcd, if there is one.
func (s *Site) Close() {
	if s.Quorum != nil {
		s.Quorum.Close()
	}
}

// pendingFor returns the Pending that restores a snapshot on this host. held holds the profile secrets that the host uses now.
func (s *Site) pendingFor(snapshot Manifest, held map[string][]byte, now time.Time, random uint32) (Pending, error) {
	epoch := clusterinfo.NextEpoch(now, random, s.Record.Epoch, s.View.Epoch, snapshot.View.Epoch)
	view := &snapshot.View
	view.KeepRevoked(s.View)
	view.Lineage, view.Away, view.Halt = clusterinfo.NewBranch(epoch, now), nil, clusterinfo.Halt{}
	if s.Member {
		view.Away = s.View.Others(s.Record.NodeName)
		view.Lineage = s.View.After(clusterinfo.Restore{Epoch: epoch, Parent: s.Record.Epoch, Server: s.Record.NodeName, Ordered: now, Peers: view.Away})
	}
	for name, content := range held {
		if theirs, has := snapshot.Shared[name]; has && !bytes.Equal(theirs, content) {
			return Pending{}, fmt.Errorf("the snapshot has another secret %s than this host, and a restore replaces none; move %s away, and run this again. Nothing was changed",
				name, nodestate.SharedPath(s.Layout, name))
		}
		view.Secrets = slices.Concat(view.Secrets, []string{name})
	}
	view.Secrets = slices.Compact(slices.Sorted(slices.Values(view.Secrets)))
	return Pending{Task: Restore, Epoch: epoch, Manifest: snapshot}, nil
}

// RequestRestore makes the host's next start restore the snapshot whose database is in work. If the cluster has a quorum, the restore is first
// recorded in etcd, because the other servers give up their data only for a recorded restore.
func (s *Site) RequestRestore(ctx context.Context, snapshot Manifest, work string) error {
	order, err := s.pendingFor(snapshot, nodestate.LoadShared(s.Layout, s.View.Secrets), time.Now().UTC(), rand.Uint32())
	if err != nil {
		return err
	}
	if s.Quorum != nil {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		contents, err := store.New(s.Quorum).Update(ctx, func(c *store.Contents) error { return c.RecordRestore(order.Manifest.View.Latest()) })
		if err != nil {
			return fmt.Errorf("the cluster has not recorded the restore, and nothing was changed: %w", err)
		}
		// Take the cluster's revocations too: this server may have been off when access was revoked.
		order.Manifest.View.KeepRevoked(contents.View())
	}
	return order.Place(s.Layout, work)
}
