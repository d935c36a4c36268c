package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/backup"
	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/join"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
	"keelson.dev/keelson/pkg/internal/registry"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/teardown"
)

// How a node's data is replaced: by an order, which a command or a chore places and the next start carries out.

// carryOut comes before the survey, which would refuse the data that it is to replace.
func (s *supervisor) carryOut(ctx context.Context, l layout.Layout, loaded *config.Loaded) error {
	if !backup.Ordered(l) {
		return nil
	}
	defer s.report.keepAlive(ctx)()
	return state.Work(ctx, l, func(string) error {
		order, database, err := backup.LoadOrder(l)
		if err != nil {
			return err
		}
		held := teardown.Held(l, s.report.logf)
		if order.Task == backup.ClearImages {
			err = held.SetAsideImages(ctx)
		} else {
			err = s.replaceData(ctx, l, loaded, order, database)
		}
		if err != nil {
			return err
		}
		return backup.Done(l)
	})
}

func (s *supervisor) replaceData(ctx context.Context, l layout.Layout, loaded *config.Loaded, order backup.Order, database string) error {
	if s.Role != cluster.Server {
		return fmt.Errorf("a snapshot waits to be restored on this host; run `keelson server`, or delete %s", l.OrderDir)
	}
	record, err := state.LoadRecord(l)
	if err == nil && record == nil {
		record, err = s.recordFor(ctx, loaded, order.Manifest)
	}
	if err != nil {
		return err
	}
	key, err := state.LoadNodeKey(l, record)
	if err != nil {
		return err
	} else if err := state.SaveIdentity(l, record, key); err != nil {
		return err
	}
	if err := s.report.open(l); err != nil {
		return err
	}
	s.report.logf("stopping the control plane, to %s in epoch %d", order.Task, order.Epoch)
	if err := teardown.Held(l, s.report.logf).StopControlPlane(ctx); err != nil {
		return err
	}
	return Backups(l, *record, s.Build.Info, s.report.logf).CarryOut(ctx, order, database)
}

// recordFor makes a blank host a server of a snapshot's cluster, as if it had joined that.
func (s *supervisor) recordFor(ctx context.Context, loaded *config.Loaded, manifest backup.Manifest) (*state.Record, error) {
	ca, err := pki.ParseCertificate(manifest.Secrets[pki.ClusterCA+".crt"])
	if err != nil {
		return nil, err
	}
	survey, err := newSurvey(s.Build, s.Role, loaded, &join.Visit{Description: join.Description{Fixed: manifest.Fixed, View: manifest.View}, CA: ca})
	if err != nil {
		return nil, err
	} else if problems := survey.Preflight(ctx); len(problems.Only(health.Error)) > 0 {
		return nil, problems
	}
	survey.record.Join.Enrolled = true
	return &survey.record, nil
}

// reopen is the first change to a registry that this server has restored.
func (p *pass) reopen(c *registry.Contents, own registry.Node) error {
	if c.Epoch >= p.record.Epoch {
		return nil
	}
	c.Reopen(p.record.Epoch, own, p.view.Tombstones, time.Now().UTC())
	return p.sharing().Publish(c)
}

// hear keeps the notice of the highest epoch, and returns this server's own.
func (s *supervisor) hear(notice join.Notice) (own join.Notice) {
	p, _ := s.current()
	standing := notice.Verify(p.input.Secrets)
	s.mu.Lock()
	if standing.Epoch >= s.newest.Epoch && standing.Epoch > 0 {
		s.newest = standing
	}
	s.mu.Unlock()
	if p.isDone(membershipStep) {
		own, _ = join.Standing{Epoch: p.record.Epoch, Server: cluster.Peer{Name: p.record.NodeName, Address: p.record.Address}}.Sign(p.input.Secrets) // or it has none
	}
	return own
}

// followEpoch swaps notices with the other servers. On one of a higher epoch, and on nothing else, this one gives up its data.
func (s *supervisor) followEpoch(ctx context.Context, p *pass) error {
	own := s.hear(join.Notice{})
	var swapping sync.WaitGroup
	for _, server := range state.LoadView(p.Layout).Servers {
		if server.Name != p.record.NodeName {
			swapping.Go(func() {
				theirs, _ := p.clients.nodeAPI.SwapNotices(ctx, server.Address, own) // one that is away shows in etcd's status
				s.hear(theirs)
			})
		}
	}
	swapping.Wait()
	s.mu.Lock()
	newest := s.newest
	s.mu.Unlock()
	if newest.Epoch <= p.record.Epoch || backup.Ordered(p.Layout) {
		return nil
	}
	through, err := p.clients.roster.Etcd.At(newest.Server.Address)
	if err != nil {
		return err
	}
	defer through.Close()
	err = bounded(func(ctx context.Context) error {
		return Backups(p.Layout, p.stored(), s.Build.Info, p.logf).OrderRejoin(ctx, p.input.Secrets, through)
	})(ctx)
	if refusal := new(registry.Refusal); errors.As(err, &refusal) && refusal.Code == registry.CodeRemoved {
		signal(s.removed)
	} else if err == nil {
		p.logf("the cluster was restored on %s; this server sets its data aside, and joins it", newest.Server.Name)
		signal(s.restarting)
	}
	return err
}

func warnOfAbsent(_ context.Context, _ *pass, contents *registry.Contents) error {
	if away := contents.Away(); len(away) > 0 {
		return health.Problems{{
			Severity: health.Warning, Message: "these servers have not come back since the cluster was restored: " + strings.Join(away, ", "),
			Fix: "start them, and they join by themselves; or run `keelson node remove` for those that are gone",
		}}
	}
	return nil
}
