package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/secretsync"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// CheckVersion refuses data that a build cannot take over.
func (h Header) CheckVersion(runs version.Info) error {
	behind := clusterinfo.Minor(runs.Kubernetes) - clusterinfo.Minor(h.Kubernetes)
	if behind < 0 || behind > 1 || clusterinfo.Minor(runs.Etcd) < clusterinfo.Minor(h.Etcd) {
		return fmt.Errorf("it is of Kubernetes %s and etcd %s, and this node runs %s and %s; restore it with Keelson %s, and upgrade from there",
			h.Kubernetes, h.Etcd, runs.Kubernetes, runs.Etcd, h.Version)
	}
	return nil
}

// OrderRejoin makes this server join etcd as a new member at its next start. through is another server's etcd member, whose cluster
// supplies the epoch and the keys. That cluster must be in the given epoch, unless epoch is AnyEpoch.
func (s Server) OrderRejoin(ctx context.Context, secrets *pki.Secrets, through *etcd.Member, epoch int64) error {
	// A restored cluster may not know this server, so it enrolls again.
	own := store.Node{Name: s.Record.NodeName, Role: clusterinfo.Server, KeyID: s.Record.KeyID, Addresses: s.Record.Addresses(), Joined: time.Now().UTC()}
	book := store.New(through)
	contents, err := book.Update(ctx, func(c *store.Contents) error {
		if epoch != AnyEpoch && c.Epoch != epoch {
			return errors.New("that server's etcd does not have the restored cluster yet")
		}
		// Skip this when an operator rejoins two sides of a split cluster: each side may have removed the other's nodes.
		if epoch != AnyEpoch {
			c.KeepRevoked(nodestate.LoadView(s.Layout), own.KeyID, own.Joined)
		}
		return c.Enroll(own, s.Record.Fixed)
	})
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
	if manifest.Shared, err = secretsync.Open(contents, secrets); err != nil {
		return err
	} else if manifest.Secrets[pki.EncryptionKeys], err = (secretsync.Server{Secrets: secrets}).KeyringFile(contents); err != nil {
		return err
	}
	return nodestate.Work(ctx, s.Layout, func(work string) error {
		return Pending{Task: Rejoin, Epoch: contents.Epoch, Manifest: manifest}.Place(s.Layout, work)
	})
}

// CarryOut gives a server the cluster that the Pending describes. The control plane must be stopped. CarryOut is safe to repeat.
func (s Server) CarryOut(ctx context.Context, order Pending, database string) error {
	const fresh = "restoring"
	l, record := s.Layout, s.Record
	secrets, err := pki.ParseSecrets(order.Manifest.Secrets)
	if err != nil {
		return err
	}
	made := filepath.Join(l.EtcdDataDir, fresh)
	if err := errors.Join(atomicfile.MkdirAll(l.EtcdDataDir, 0o700), os.RemoveAll(made)); err != nil {
		return err
	}
	if order.Task == Restore {
		if err := s.Restore(ctx, database, made, record.NodeName, layout.URL(record.Address, layout.EtcdPeerPort), order.Epoch); err != nil {
			return err
		}
	}
	if err := s.setAside(fresh); err != nil {
		return err
	}
	view := order.Manifest.View
	if record.Created = order.Task == Restore; record.Created {
		if err := atomicfile.Rename(filepath.Join(made, "member"), filepath.Join(l.EtcdDataDir, "member")); err != nil {
			return err
		} else if err := os.RemoveAll(made); err != nil {
			return err
		}
		view = order.viewOf(record)
	} else {
		record.Join = nodestate.Join{CA: string(pki.PEM(secrets.CA())), Enrolled: true}
	}
	record.Epoch = order.Epoch
	if err := nodestate.ReplaceSecrets(l, secrets, order.Manifest.Shared); err != nil {
		return err
	} else if err := nodestate.SaveView(l, view); err != nil {
		return err
	}
	return record.Save(l)
}

// viewOf returns a restored server's view of its cluster. The view lists no other server, so that nothing on this host calls a server
// that has different data.
func (o Pending) viewOf(record nodestate.Record) clusterinfo.View {
	view := o.Manifest.View
	own := clusterinfo.Peer{Name: record.NodeName, Address: record.Address}
	if i := slices.IndexFunc(view.Servers, func(p clusterinfo.Peer) bool { return p.Name == own.Name }); i >= 0 {
		own.Declared = view.Servers[i].Declared
	}
	// A Pending written by the first release does not record its lineage.
	if view.Latest().Epoch != o.Epoch {
		view.Lineage, view.Away = clusterinfo.NewBranch(o.Epoch, time.Now().UTC()), nil
	}
	view.Servers, view.Epoch = []clusterinfo.Peer{own}, o.Epoch
	return view
}
