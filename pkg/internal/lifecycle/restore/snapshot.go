package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Host orders restores and repairs on this host, for a caller.
type Host struct {
	control.Caller
	// Self is the build of this process.
	Self version.Info
}

func (h Host) server(record nodestate.Record) backup.Server {
	return backup.ServerAt(h.Layout, record, h.Self, h.Log)
}

// Source names a snapshot.
type Source struct {
	Store backup.Store
	// Name is a file, a name in the snapshot store, an s3:// URL, or a directory of etcd's data that was set aside.
	Name string
	// KeyFile holds the recovery key. Without it, the host's own is used.
	KeyFile string
}

// Opened is a snapshot that has been decrypted and checked whole.
type Opened struct {
	backup.Manifest
	backup.Contents
	// work is the directory that has its database.
	work string
}

// Summary says what the snapshot holds.
func (s Opened) Summary() string {
	return fmt.Sprintf("The snapshot is sound. %s saved it at %s, with Kubernetes %s; it has %d keys.", s.Header.Node, s.Header.Created.Format(time.RFC3339), s.Header.Kubernetes, s.Keys)
}

// Open checks a snapshot, and calls use while its database is on disk.
func (h Host) Open(ctx context.Context, from Source, use func(Opened) error) error {
	l := h.Layout
	if _, err := os.Stat(l.DataDir); err != nil {
		defer func() { _ = unix.Rmdir(l.DataDir) }() // a blank host stays blank, unless an order is in it
	}
	return nodestate.Work(ctx, l, func(work string) error {
		snapshot := Opened{work: work}
		if dir := backup.FindAside(l, from.Name); dir != "" {
			record, err := nodestate.LoadRecord(l)
			if err == nil {
				snapshot.Manifest, snapshot.Contents, err = h.server(*cmp.Or(record, new(nodestate.Record))).Recover(ctx, dir, work)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", from.Name, err)
			}
			return use(snapshot)
		}
		file, err := from.Store.Fetch(ctx, from.Name, work)
		if err != nil {
			return fmt.Errorf("%s: %w", from.Name, err)
		}
		defer file.Close()
		key, err := recoveryKey(l, from.KeyFile, file.Cluster)
		if err != nil {
			return err
		}
		if snapshot.Manifest, snapshot.Contents, err = (backup.Tools{Executable: payload.Self}).Extract(ctx, file, key, work); err != nil {
			return fmt.Errorf("%s: %w", from.Name, err)
		}
		return use(snapshot)
	})
}

func recoveryKey(l layout.Layout, given, cluster string) (pki.RecoveryKey, error) {
	read := func(path string) (pki.RecoveryKey, error) {
		text, err := config.ReadText(path)
		if err != nil {
			return pki.RecoveryKey{}, err
		}
		key, err := pki.ParseRecoveryKey(text)
		if err != nil {
			return key, fmt.Errorf("%s %w", path, err)
		}
		return key, nil
	}
	if strings.Contains(given, "keelson-recovery-1-") {
		return pki.RecoveryKey{}, control.WrongInput("--recovery-key-file takes the name of a file, and not the key itself")
	} else if given != "" {
		return read(given)
	}
	for _, path := range nodestate.RecoveryKeys(l) {
		if key, err := read(path); err == nil && key.Cluster() == cluster {
			return key, nil
		}
	}
	return pki.RecoveryKey{}, control.WrongInput("this host does not have the key of the snapshot's cluster; pass --recovery-key-file with your copy of recovery-key")
}

// Restore makes a snapshot the cluster's data, on a server or a blank host.
func (h Host) Restore(ctx context.Context, from Source) error {
	return backup.Alone(h.Layout, func() error {
		if err := h.Open(ctx, from, func(s Opened) error { return h.orderRestore(ctx, from.Name, s) }); err != nil {
			return err
		}
		return h.seeThrough(ctx, "The cluster is restored.")
	})
}

// admit decides whether a host may take a snapshot. stored is nil on a blank host, and ofCluster says whether a node's CA is the snapshot's.
func admit(stored *nodestate.Record, ofCluster, supervised bool) error {
	switch {
	case stored == nil && supervised:
		return errors.New("this host is becoming a node; end that with `keelson stop` first. Nothing was changed")
	case stored != nil && (stored.Role != clusterinfo.Server || stored.Removed || stored.Tentative() || !ofCluster):
		return errors.New("this host is a node, but not a server of the snapshot's cluster; delete that with `keelson reset` first. Nothing was changed")
	}
	return nil
}

func (h Host) orderRestore(ctx context.Context, name string, s Opened) error {
	stored, err := nodestate.LoadRecord(h.Layout)
	if err != nil {
		return err
	}
	secrets, err := pki.ParseSecrets(s.Secrets)
	if err != nil {
		return err
	}
	record := *cmp.Or(stored, new(nodestate.Record))
	if err := admit(stored, stored != nil && nodestate.IsOf(h.Layout, record, secrets.CA()), h.Supervised()); err != nil {
		return err
	} else if err := s.Header.CheckVersion(h.server(record).Runs); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	site, err := backup.Inspect(ctx, h.Layout, record, secrets)
	if err != nil {
		return err
	}
	defer site.Close()
	consequence := "takes the cluster back to " + s.Header.Created.Format(time.RFC3339)
	if site.Quorum != nil {
		consequence = "cluster still has a quorum, through " + site.Quorum.Through.Name + ". Restoring " + consequence + ", and every server sets aside all that was written since"
	}
	if stored != nil {
		err = h.Confirm(consequence + ofItsOwn(site))
	} else {
		err = h.listTrusted(s.work)
	}
	if err != nil {
		return err
	} else if err := h.order(ctx, site, s.Manifest, s.work); err != nil {
		return err
	}
	h.Log.Info("The restore ends all tokens that `keelson token create` has made.")
	return nil
}

// listTrusted is for a blank host, which has only the snapshot's word for who belongs to the cluster.
func (h Host) listTrusted(work string) error {
	nodes, err := backup.NodesIn(work)
	if err != nil {
		return fmt.Errorf("read the snapshot's nodes: %w", err)
	}
	h.Log.Info("The restored cluster trusts these nodes, and no others:")
	for _, node := range nodes {
		h.Log.Info(fmt.Sprintf("  %s, %s at %s", node.Name, node.Role.WithArticle(), clusterinfo.Join(node.Addresses)))
	}
	h.Log.Info("This host cannot know which of them were removed after the snapshot. Remove those again with `keelson node remove`.")
	return nil
}

// ofItsOwn continues a question on a host that has a server's disk and not its address.
func ofItsOwn(site *backup.Site) string {
	if site.Member {
		return ""
	}
	return ". This host does not have the address that the cluster knows " + site.Record.NodeName + " by, so it becomes a cluster of its own"
}

// order stores a restore for the next start, and says what the other servers will make of it.
func (h Host) order(ctx context.Context, site *backup.Site, manifest backup.Manifest, work string) error {
	if err := site.RequestRestore(ctx, manifest, work); err != nil {
		return err
	}
	if !site.Member {
		h.Log.Info("This host becomes a cluster of its own. It calls none of the former servers, and leaves their snapshots alone.\n" +
			"It announces no floating address until you run `keelson snapshot confirm`.")
	} else if site.Quorum == nil && len(site.View.Others(site.Record.NodeName)) > 0 {
		h.Log.Info("No quorum has recorded this, so the other servers follow only if they commit nothing more. Have this server running before you start them.")
	}
	return nil
}

// seeThrough has the supervisor carry out the stored order, if one runs.
func (h Host) seeThrough(ctx context.Context, done string) error {
	if !h.Supervised() {
		h.Log.Info("The restore is prepared, and the node's next start carries it out: run `" + h.StartCommand() + "`.")
		return nil
	} else if err := h.Await(ctx, h.Restart, func() bool { return !backup.IsPending(h.Layout) }); err != nil {
		return err
	}
	h.Log.Info(done)
	return nil
}

// ConfirmRestored lets a cluster that was restored on a blank host take the former cluster's floating addresses.
func (h Host) ConfirmRestored(ctx context.Context, admin membership.Admin) error {
	contents, err := admin.Read(ctx)
	if err != nil {
		return err
	} else if !contents.Lineage.Unconfirmed {
		h.Log.Info("There is nothing to confirm.")
		return nil
	}
	if quorum := backup.FindQuorum(ctx, admin.Secrets, contents.Former(), backup.AnyEpoch); quorum != nil {
		quorum.Close()
		return fmt.Errorf("the former cluster still runs, on %s (%s); stop it first, or both would announce the same addresses. Nothing was changed", quorum.Through.Name, quorum.Through.Address)
	}
	if err := h.Confirm("lets this cluster announce the floating addresses of the cluster that its snapshot came from, which must be gone for good"); err != nil {
		return err
	} else if err := admin.Update(ctx, func(c *store.Contents) error { c.Lineage.Unconfirmed = false; return nil }); err != nil {
		return err
	}
	h.Log.Info("The restore is confirmed. The servers now start kube-vip, if the cluster has floating addresses.")
	return nil
}
