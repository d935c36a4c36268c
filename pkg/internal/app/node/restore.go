package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// How a node's data is replaced: by an order, which a command or a chore places and the next start carries out.

const restartingAll = "restarting every pod of this node, since they have watched a restore that the cluster has not kept"

// leaveDeadEnd has an agent restart all that it runs, if it comes from a restore that its cluster has not kept.
func (p *pass) leaveDeadEnd(view clusterinfo.View) error {
	if p.isServer() || !view.Abandons(nodestate.LoadView(p.Layout).Epoch) || backup.Ordered(p.Layout) {
		return nil
	}
	p.logf(restartingAll)
	return nodestate.Work(context.Background(), p.Layout, func(work string) error { return backup.Order{Task: backup.RestartAll}.Place(p.Layout, work) })
}

// carryOut comes before the survey, which would refuse the data that it is to replace.
func (s *supervisor) carryOut(ctx context.Context, l layout.Layout, loaded *config.Loaded) error {
	if !backup.Ordered(l) {
		return nil
	}
	defer s.report.keepAlive(ctx)()
	return nodestate.Work(ctx, l, func(string) error {
		order, database, err := backup.LoadOrder(l)
		if err != nil {
			return err
		}
		held := teardown.Held(l, s.report.logf)
		switch order.Task {
		case backup.ClearImages:
			err = held.SetAsideImages(ctx)
		case backup.RestartAll:
			err = held.Stop(ctx, true)
		default:
			err = s.replaceData(ctx, l, loaded, order, database)
		}
		if err != nil {
			return err
		}
		return backup.Done(l)
	})
}

func (s *supervisor) replaceData(ctx context.Context, l layout.Layout, loaded *config.Loaded, order backup.Order, database string) error {
	if s.Role != clusterinfo.Server {
		return fmt.Errorf("a snapshot waits to be restored on this host; run `keelson server`, or delete %s", l.OrderDir)
	}
	record, err := nodestate.LoadRecord(l)
	if err == nil && record == nil {
		record, err = s.recordFor(ctx, loaded, order.Manifest)
	}
	if err != nil {
		return err
	}
	key, err := nodestate.LoadNodeKey(l, record)
	if err != nil {
		return err
	} else if err := nodestate.SaveIdentity(l, record, key); err != nil {
		return err
	}
	if err := s.report.open(l); err != nil {
		return err
	}
	s.report.logf("stopping the control plane, to %s in epoch %d", order.Task, order.Epoch)
	held := teardown.Held(l, s.report.logf)
	if order.Task == backup.Rejoin && order.Manifest.View.Abandons(record.Epoch) {
		s.report.logf(restartingAll)
		err = held.Stop(ctx, true)
	} else {
		err = held.StopControlPlane(ctx)
	}
	if err != nil {
		return err
	}
	return Backups(l, *record, s.Build.Info, s.report.logf).CarryOut(ctx, order, database)
}

// recordFor makes a blank host a server of a snapshot's cluster, as if it had joined that.
func (s *supervisor) recordFor(ctx context.Context, loaded *config.Loaded, manifest backup.Manifest) (*nodestate.Record, error) {
	ca, err := pki.ParseCertificate(manifest.Secrets[pki.ClusterCA+".crt"])
	if err != nil {
		return nil, err
	}
	survey, err := newSurvey(s.Build, s.Role, loaded, s.memory, &nodeapi.Visit{Description: nodeapi.Description{Fixed: manifest.Fixed, View: manifest.View}, CA: ca})
	if err != nil {
		return nil, err
	} else if problems := survey.Preflight(ctx); len(problems.Only(health.Error)) > 0 {
		return nil, problems
	}
	if err := survey.noteBrought(); err != nil {
		return nil, err
	}
	survey.record.Join.Enrolled = true
	return &survey.record, nil
}

// reopen is the first change to a registry that this server has restored.
func (p *pass) reopen(ctx context.Context, c *store.Contents, own store.Node) error {
	if c.Epoch >= p.record.Epoch {
		return nil
	} else if err := p.clients.roster.Etcd.ForgetAPIServers(ctx); err != nil {
		return err
	}
	c.Reopen(p.record.Epoch, own, p.view, time.Now().UTC())
	if err := p.sharing().KeepInUse(c, p.view.Secrets); err != nil {
		return err
	}
	return p.sharing().Publish(c)
}

// forgetFormerNodes takes the addresses off the Nodes that a snapshot has brought from another cluster, so that the pod
// network, metrics-server and the API server send nothing there. A node that comes over to this cluster sets its own again.
func (p *pass) forgetFormerNodes(ctx context.Context, progress *supervise.Progress) error {
	if p.view.Branch == 0 {
		return nil
	}
	return progress.Await(ctx, "the former cluster's nodes to be forgotten", bounded(func(ctx context.Context) error {
		book, nodes := p.clients.roster.Registry, p.clients.api.CoreV1().Nodes()
		contents, err := book.Read(ctx)
		if err != nil || !contents.Lineage.FormerAddresses {
			return err
		}
		list, err := nodes.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, node := range list.Items {
			if node.Name == p.record.NodeName || len(node.Status.Addresses) == 0 {
				continue
			}
			_, err := nodes.Patch(ctx, node.Name, types.MergePatchType, []byte(`{"status":{"addresses":null}}`), metav1.PatchOptions{}, "status")
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		_, err = book.Update(ctx, func(c *store.Contents) error { c.Lineage.FormerAddresses = false; return nil })
		return err
	}))
}

// restoreProblems says what a restore has left for a person to do.
func restoreProblems(contents *store.Contents) (problems health.Problems) {
	warn := func(code, message, fix string) {
		problems = append(problems, health.Problem{Code: code, Severity: health.Warning, Message: message, Fix: fix})
	}
	names := func(servers []clusterinfo.Peer) (all []string) {
		for _, server := range servers {
			all = append(all, server.Name)
		}
		return all
	}
	view := contents.View()
	if _, known := view.Find(view.Pending.Server); known {
		warn("restore-pending", fmt.Sprintf("a restore was ordered on %s at %s; every server follows it once that server has carried it out", view.Pending.Server, view.Pending.Ordered.Format(time.RFC3339)),
			"start that server; or call the restore off with `keelson repair cancel` there")
	}
	if len(view.Away) > 0 {
		warn("servers-away", "these servers do not have the cluster's data since a restore: "+strings.Join(names(view.Away), ", "),
			"start them, and see `keelson status` there; or run `keelson node remove` for those that are gone")
	}
	if former := contents.Former(); len(former) > 0 {
		warn("servers-away", "these servers are of the cluster that the snapshot came from, and do not join this one by themselves: "+strings.Join(names(former), ", "),
			"run `keelson node remove` here for each, which changes nothing on them")
	}
	return problems
}
