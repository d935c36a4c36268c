package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/etcd"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
	"keelson.dev/keelson/pkg/internal/registry"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/shared"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/version"
)

// CheckVersion refuses data that a build cannot take over.
func (h Header) CheckVersion(runs version.Info) error {
	behind := cluster.Minor(runs.Kubernetes) - cluster.Minor(h.Kubernetes)
	if behind < 0 || behind > 1 || cluster.Minor(runs.Etcd) < cluster.Minor(h.Etcd) {
		return fmt.Errorf("it is of Kubernetes %s and etcd %s, and this node runs %s and %s; restore it with Keelson %s, and upgrade from there",
			h.Kubernetes, h.Etcd, runs.Kubernetes, runs.Etcd, h.Version)
	}
	return nil
}

// FindQuorum returns a connection to one of the servers that has a quorum behind it, or nil. The caller closes it.
func FindQuorum(ctx context.Context, secrets *pki.Secrets, servers []cluster.Peer) (*etcd.Member, cluster.Peer) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var (
		asking sync.WaitGroup
		first  sync.Once
		found  *etcd.Member
		at     cluster.Peer
	)
	for _, server := range servers {
		asking.Go(func() {
			member, err := etcd.Connect(netip.AddrPortFrom(server.Address, layout.EtcdClientPort).String(), secrets.ClientTLS(pki.EtcdCA, "keelson:restore"))
			if err != nil {
				return
			}
			keep := false
			if member.Check(ctx) == nil {
				first.Do(func() { found, at, keep = member, server, true; cancel() })
			}
			if !keep {
				member.Close()
			}
		})
	}
	asking.Wait()
	return found, at
}

// OrderRejoin has a server enter etcd anew. through is another server's member, and its cluster gives the epoch and the keys.
func (s Server) OrderRejoin(ctx context.Context, secrets *pki.Secrets, through *etcd.Member) error {
	// In a restored cluster it may be unknown.
	own := registry.Node{Name: s.Record.NodeName, Role: cluster.Server, KeyID: s.Record.KeyID, Addresses: s.Record.Addresses(), Joined: time.Now().UTC()}
	book := registry.New(through)
	contents, err := book.Update(ctx, func(c *registry.Contents) error { return c.Enroll(own, s.Record.Fixed) })
	if err != nil {
		return err
	}
	// A member that has forgotten what it acknowledged must not vote again.
	peers, err := through.Peers(ctx)
	if id := contents.Nodes[own.Name].Member; err == nil && slices.ContainsFunc(peers, func(p etcd.Peer) bool { return p.ID == id }) {
		err = through.Remove(ctx, id)
	}
	if err != nil {
		return err
	}
	manifest := Manifest{Fixed: s.Record.Fixed, View: contents.View(), Secrets: maps.Clone(secrets.Files)}
	if manifest.Shared, err = shared.Open(contents, secrets); err != nil {
		return err
	} else if manifest.Secrets[pki.EncryptionKeys], err = (shared.Server{Secrets: secrets}).KeyringFile(contents); err != nil {
		return err
	}
	return state.Work(ctx, s.Layout, func(work string) error {
		return Order{Task: Rejoin, Epoch: contents.Epoch, Manifest: manifest}.Place(s.Layout, work)
	})
}

// CarryOut gives a server, whose control plane is stopped, the order's cluster. It can be run again.
func (s Server) CarryOut(ctx context.Context, order Order, database string) error {
	const fresh = "restoring"
	l, record := s.Layout, s.Record
	secrets, err := pki.ParseSecrets(order.Manifest.Secrets)
	if err != nil {
		return err
	}
	made := filepath.Join(l.EtcdDataDir, fresh)
	if err := errors.Join(durable.MkdirAll(l.EtcdDataDir, 0o700), os.RemoveAll(made)); err != nil {
		return err
	}
	if order.Task == Restore {
		if err := s.Restore(ctx, database, made, record.NodeName, render.URL(record.Address, layout.EtcdPeerPort), order.Epoch); err != nil {
			return err
		}
	}
	if aside, err := state.SetAside(l.EtcdDataDir, fresh); err != nil {
		return err
	} else if aside != "" {
		s.Logf("etcd's old data is set aside in %s; delete that when you no longer need it", aside)
	}
	if record.Created = order.Task == Restore; record.Created {
		if err := cmp.Or(durable.Rename(filepath.Join(made, "member"), filepath.Join(l.EtcdDataDir, "member")), os.RemoveAll(made)); err != nil {
			return err
		}
	} else {
		record.Join = state.Join{CA: string(pki.PEM(secrets.CA())), Enrolled: true}
	}
	record.Epoch = order.Epoch
	return errors.Join(state.ReplaceSecrets(l, secrets, order.Manifest.Shared), state.SaveView(l, order.Manifest.View), record.Save(l))
}
