package node

import (
	"context"
	"errors"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// The steps that give a server its place in etcd and in the cluster.

func (p *pass) startEtcd(ctx context.Context, progress *supervise.Progress) (err error) {
	switch {
	case p.record.Created:
		err = p.ensureEtcd(ctx, progress)
	case p.record.Joins():
		err = p.enterEtcd(ctx, progress)
	default:
		if err = p.clearEtcd(ctx); err == nil {
			err = p.ensureEtcd(ctx, progress)
		}
	}
	if err != nil {
		return err
	}
	if err := progress.Await(ctx, "etcd to take its peer address", bounded(func(ctx context.Context) error {
		return p.clients.roster.Etcd.SetPeerURL(ctx, layout.URL(p.record.Address, layout.EtcdPeerPort))
	})); err != nil {
		return err
	}
	// From here on etcd's data is the cluster's, and is never set aside.
	return p.updateRecord(func(r *nodestate.Record) { r.Created = true })
}

func (p *pass) ensureEtcd(ctx context.Context, progress *supervise.Progress) error {
	if err := p.runEtcd(ctx, p.Target.Processes[component.Etcd]); err != nil {
		return err
	}
	return p.await(component.Etcd)(ctx, progress)
}

func (p *pass) clearEtcd(ctx context.Context) error {
	if err := p.children.Stop(ctx, component.Etcd); err != nil {
		return err
	}
	return nodestate.SetAsideUnfinishedEtcd(p.Layout)
}

// enterEtcd makes a joining server a learner, and then a voter. It starts over if it is evicted.
func (p *pass) enterEtcd(ctx context.Context, progress *supervise.Progress) error {
	ask := func(what string, request func(context.Context) error) error {
		return progress.Await(ctx, what, func(ctx context.Context) error {
			err := request(ctx)
			if nodeapi.Refused(err) != "" {
				return retry.GiveUp(err)
			} else if err != nil {
				retry.Pause(ctx, askAgainAfter)
			}
			return err
		})
	}
	// A promotion may have gone through unheard. The cluster may then need this vote in order to answer at all.
	if p.record.Join.EtcdPeers != "" && nodestate.HasEtcdData(p.Layout) {
		if err := p.runEtcd(ctx, p.Target.Processes[component.Etcd]); err != nil {
			return err
		}
	}
	for {
		var place nodeapi.Membership
		if err := ask("etcd to take this server as a learner", func(ctx context.Context) (err error) {
			place, err = p.clients.nodeAPI.AddLearner(ctx)
			return err
		}); err != nil {
			return err
		} else if place.Voter {
			return p.ensureEtcd(ctx, progress)
		}
		if err := p.startLearner(ctx, place.Peers); err != nil {
			return err
		}
		err := ask("this server to become a voter in etcd", func(ctx context.Context) error {
			err := p.clients.nodeAPI.Promote(ctx)
			if errors.Is(err, nodeapi.ErrUnavailable) {
				return p.children.Explain(component.Etcd, err)
			}
			return err
		})
		if err == nil {
			return p.await(component.Etcd)(ctx, progress)
		} else if nodeapi.Refused(err) != nodeapi.CodeEvicted {
			return err
		}
		const othersTurn = 10 * time.Second
		p.logf("this server stalled as a learner, and was evicted from etcd; trying again in %s", othersTurn)
		if err := p.children.Stop(ctx, component.Etcd); err != nil {
			return err
		}
		retry.Pause(ctx, othersTurn)
	}
}

func (p *pass) startLearner(ctx context.Context, peers string) error {
	if err := p.clearEtcd(ctx); err != nil {
		return err
	}
	// Recorded, so that later plans have the same arguments and restart nothing.
	if err := p.updateRecord(func(r *nodestate.Record) { r.Join.EtcdPeers = peers }); err != nil {
		return err
	}
	input, spec := p.input, p.Target.Processes[component.Etcd]
	input.Node.EtcdPeers = peers
	spec.Args = input.Etcd().Args
	return p.runEtcd(ctx, spec)
}

// takePlace tells the cluster of this server and its chosen tokens. A change of its cluster-wide keys waits for its trial.
func (p *pass) takePlace(ctx context.Context, progress *supervise.Progress) error {
	chosen, err := p.chosenTokens(p.input.Secrets.CA())
	if err != nil {
		return err
	}
	if err := progress.Await(ctx, "the cluster to record this server", bounded(func(ctx context.Context) error {
		member, _, err := p.clients.roster.Etcd.Self(ctx)
		if err != nil {
			return err
		}
		_, err = p.clients.roster.Registry.Update(ctx, func(c *store.Contents) error {
			own := store.Node{
				Name: p.record.NodeName, Role: clusterinfo.Server, KeyID: p.key.ID, Addresses: p.record.Addresses(), Joined: time.Now().UTC(),
				Member: member, SANs: p.input.OtherNames(),
			}
			if err := p.reopen(ctx, c, own); err != nil {
				return err
			}
			if err := c.Register(own, chosen); err != nil {
				return err
			} else if len(p.change.keys) == 0 {
				return c.Declare(own.Name, p.Config.Declaration())
			} else if err := c.CheckDeclaration(own.Name, p.Config.Declaration()); err != nil {
				return retry.GiveUp(err)
			}
			return nil
		})
		return err
	})); err != nil {
		return err
	}
	var view clusterinfo.View
	if err := progress.Await(ctx, "the secrets that the servers share", func(ctx context.Context) error {
		contents, err := p.exchange(ctx)
		if err == nil {
			view = contents.View()
		}
		return err
	}); err != nil {
		return err
	}
	// So that the API server never starts without the tombstones that were written while this server was away.
	if err := p.remember(view); err != nil {
		return err
	}
	// With outdated settings it would undo another server's change. The node plans again, and that ends this pass.
	if !p.plannedFor(view) {
		signal(p.settingsChanged)
	}
	return progress.Await(ctx, "the node to take the cluster's settings", func(context.Context) error {
		if !p.plannedFor(nodestate.LoadView(p.Layout)) {
			return errors.New("they have changed")
		}
		return nil
	})
}
