package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// unsealed is a snapshot that has been checked whole. Its database is in work.
type unsealed struct {
	backup.Manifest
	backup.Contents
	layout layout.Layout
	work   string
}

func (a *app) withSnapshot(ctx context.Context, c *cli.Context, use func(unsealed) error) error {
	shelf, l, err := a.shelf(c)
	if err != nil {
		return err
	}
	if _, err := os.Stat(l.DataDir); err != nil {
		defer func() { _ = unix.Rmdir(l.DataDir) }() // a blank host stays blank, unless an order is in it
	}
	return nodestate.Work(ctx, l, func(work string) error {
		snapshot, which := unsealed{layout: l, work: work}, c.Args().First()
		if dir := backup.FindAside(l, which); dir != "" {
			record, err := nodestate.LoadRecord(l)
			if err == nil {
				snapshot.Manifest, snapshot.Contents, err = a.backups(l, *cmp.Or(record, new(nodestate.Record))).Recover(ctx, dir, work)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", which, err)
			}
			return use(snapshot)
		}
		file, err := shelf.Fetch(ctx, which, work)
		if err != nil {
			return fmt.Errorf("%s: %w", which, err)
		}
		defer file.Close()
		key, err := recoveryKey(c, l, file.Cluster)
		if err != nil {
			return err
		}
		if snapshot.Manifest, snapshot.Contents, err = (backup.Tools{Executable: payload.Self}).Extract(ctx, file, key, work); err != nil {
			return fmt.Errorf("%s: %w", which, err)
		}
		return use(snapshot)
	})
}

func recoveryKey(c *cli.Context, l layout.Layout, cluster string) (pki.RecoveryKey, error) {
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
	if path := c.String("recovery-key-file"); strings.Contains(path, "keelson-recovery-1-") {
		return pki.RecoveryKey{}, cmdutil.Usagef(c, "--recovery-key-file takes the name of a file, and not the key itself")
	} else if path != "" {
		return read(path)
	}
	for _, path := range nodestate.RecoveryKeys(l) {
		if key, err := read(path); err == nil && key.Cluster() == cluster {
			return key, nil
		}
	}
	return pki.RecoveryKey{}, cmdutil.Usagef(c, "this host does not have the key of the snapshot's cluster; pass --recovery-key-file with your copy of recovery-key")
}

func (a *app) verifySnapshot(ctx context.Context, c *cli.Context) error {
	return a.withSnapshot(ctx, c, func(s unsealed) error {
		return a.print(c, struct {
			backup.Header
			Revision int64 `json:"revision"`
			Keys     int   `json:"keys"`
		}{s.Header, s.Revision, s.Keys}, func() {
			fmt.Fprintf(a.stdout, "The snapshot is sound. %s saved it at %s, with Kubernetes %s; it has %d keys.\n",
				s.Header.Node, s.Header.Created.Format(time.RFC3339), s.Header.Kubernetes, s.Keys)
		})
	})
}

func (a *app) restoreSnapshot(ctx context.Context, c *cli.Context) error {
	_, l, err := a.shelf(c)
	if err != nil {
		return err
	}
	return backup.Alone(l, func() error {
		if err := a.withSnapshot(ctx, c, func(s unsealed) error { return a.orderRestore(ctx, c, s) }); err != nil {
			return err
		}
		return a.carryOut(ctx, c, l, "The cluster is restored.")
	})
}

func (a *app) orderRestore(ctx context.Context, c *cli.Context, s unsealed) error {
	l := s.layout
	stored, err := nodestate.LoadRecord(l)
	if err != nil {
		return err
	}
	secrets, err := pki.ParseSecrets(s.Secrets)
	if err != nil {
		return err
	}
	record := cmp.Or(stored, new(nodestate.Record))
	if stored != nil && (stored.Role != clusterinfo.Server || stored.Removed || stored.Tentative() || !nodestate.IsOf(l, *stored, secrets.CA())) {
		return errors.New("this host is a node, but not a server of the snapshot's cluster; delete that with `keelson reset` first. Nothing was changed")
	} else if stored == nil && node.Supervised(l) {
		return errors.New("this host is becoming a node; end that with `keelson stop` first. Nothing was changed")
	} else if err := s.Header.CheckVersion(a.backups(l, *record).Runs); err != nil {
		return fmt.Errorf("%s: %w", c.Args().First(), err)
	}
	site, err := backup.Survey(ctx, l, *record, secrets)
	if err != nil {
		return err
	}
	defer site.Close()
	consequence := "takes the cluster back to " + s.Header.Created.Format(time.RFC3339)
	if site.Quorum != nil {
		consequence = "cluster still has a quorum, through " + site.Quorum.Through.Name + ". Restoring " + consequence + ", and every server sets aside all that was written since"
	}
	if stored != nil {
		if err := a.confirm(c, consequence+ofItsOwn(site)); err != nil {
			return err
		}
	}
	if stored == nil {
		if err := a.listTrusted(s.work); err != nil {
			return fmt.Errorf("read the snapshot's nodes: %w", err)
		}
	}
	if err := a.order(ctx, site, s.Manifest, s.work); err != nil {
		return err
	}
	a.progressf("The restore ends all tokens that `keelson token create` has made.")
	return nil
}

// listTrusted is for a blank host, which has only the snapshot's word for who belongs to the cluster.
func (a *app) listTrusted(work string) error {
	nodes, err := backup.NodesIn(work)
	if err != nil {
		return err
	}
	a.progressf("The restored cluster trusts these nodes, and no others:")
	for _, node := range nodes {
		a.progressf("  %s, %s at %s", node.Name, node.Role.WithArticle(), clusterinfo.Join(node.Addresses))
	}
	a.progressf("This host cannot know which of them were removed after the snapshot. Remove those again with `keelson node remove`.")
	return nil
}

// ofItsOwn continues a question on a host that has a server's disk and not its address.
func ofItsOwn(site *backup.Site) string {
	if site.Member {
		return ""
	}
	return ". This host does not have the address that the cluster knows " + site.Record.NodeName + " by, so it becomes a cluster of its own"
}

// order places a restore, and says what the other servers will make of it.
func (a *app) order(ctx context.Context, site *backup.Site, manifest backup.Manifest, work string) error {
	if err := site.Order(ctx, manifest, work); err != nil {
		return err
	}
	if !site.Member {
		a.progressf("This host becomes a cluster of its own. It calls none of the former servers, and leaves their snapshots alone.\n" +
			"It announces no floating address until you run `keelson snapshot confirm`.")
	} else if site.Quorum == nil && len(site.View.Others(site.Record.NodeName)) > 0 {
		a.progressf("No quorum has recorded this, so the other servers follow only if they commit nothing more. Have this server running before you start them.")
	}
	return nil
}

// confirmRestored lets a cluster that was restored on a blank host take the former one's floating addresses.
func (a *app) confirmRestored(c *cli.Context, on admin) error {
	contents, err := on.Read(c.Context)
	if err != nil {
		return err
	} else if !contents.Lineage.Unconfirmed {
		a.progressf("There is nothing to confirm.")
		return nil
	}
	if quorum := backup.FindQuorum(c.Context, on.secrets, contents.Former(), backup.AnyEpoch); quorum != nil {
		quorum.Close()
		return fmt.Errorf("the former cluster still runs, on %s (%s); stop it first, or both would announce the same addresses. Nothing was changed", quorum.Through.Name, quorum.Through.Address)
	}
	if err := a.confirm(c, "lets this cluster announce the floating addresses of the cluster that its snapshot came from, which must be gone for good"); err != nil {
		return err
	} else if err := on.update(c.Context, func(c *store.Contents) error { c.Lineage.Unconfirmed = false; return nil }); err != nil {
		return err
	}
	a.progressf("The restore is confirmed. The servers now start kube-vip, if the cluster has floating addresses.")
	return nil
}

// carryOut sees an order through, if there is a supervisor to carry it out.
func (a *app) carryOut(ctx context.Context, c *cli.Context, l layout.Layout, done string) error {
	if !node.Supervised(l) {
		a.progressf("All is prepared, and the node's next start does it: run `%s`.", startCommand(l))
		return nil
	}
	if err := a.follow(ctx, c, l, func() error { return node.Restart(ctx, l) }, func() bool { return !backup.Ordered(l) }); err != nil {
		return err
	}
	a.progressf("%s", done)
	return nil
}
