package node

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// turns lets servers restart one by one, and only while the cluster can do without one.
type turns struct {
	// code and what are those of the warning while the server waits.
	code, what string

	holder string
	since  time.Time
}

// take reports whether it is this server's turn.
func (t *turns) take(ctx context.Context, p *pass, urgent bool) bool {
	own, view := p.record.NodeName, nodestate.LoadView(p.Layout)
	if !p.isServer() || len(view.Servers) < 2 || !p.reached(membershipStep) {
		return true
	}
	contents := p.contents(ctx)
	if contents != nil {
		view = contents.View()
	}
	if view.Turn != t.holder {
		t.holder, t.since = view.Turn, time.Now()
	}
	wish := p.lookAtServers(ctx, view)
	if _, known := view.Find(view.Turn); known && view.Turn != own {
		wish.Holder, wish.HeldFor = view.Turn, time.Since(t.since)
	}
	wish.Urgent = wish.Urgent || urgent
	why := wish.WaitsFor()
	if why == "" {
		if now, err := passTurn(ctx, p, view.Turn, own); err == nil && now == own || wish.Urgent {
			t.done(p)
			return true
		}
	} else if len(wish.Unwell) > 0 && wish.Holder == "" || wish.HeldFor > time.Minute {
		p.note(health.Problem{Code: t.code, Severity: health.Warning, Fix: "bring that server back; or, if it is gone for good, run `keelson node remove` for it"},
			"this server waits to "+t.what, errors.New(why))
	}
	return false
}

// done ends the warning.
func (t *turns) done(p *pass) { p.note(health.Problem{Code: t.code}, "", nil) }

// lookAtServers says how the cluster would be without this server.
func (p *pass) lookAtServers(ctx context.Context, view clusterinfo.View) (wish trial.Restart) {
	quorum, working := p.clients.roster.Etcd.Survey(ctx, view.Servers), 0
	for _, member := range quorum.Members {
		address, _ := netip.ParseAddr(member.Address)
		switch {
		case member.Role == health.Learner:
		case member.Name == p.record.NodeName:
			wish.Urgent = !member.Healthy && p.children.State(component.Etcd).Unstable
		case member.Healthy && p.clients.roster.Serves(ctx, address):
			working++
		default:
			wish.Unwell = append(wish.Unwell, member.Name)
		}
	}
	wish.Spare = working >= etcd.Majority(quorum.Voters)
	return wish
}

// passTurn changes the turn unless another server has, and returns whose it is.
func passTurn(ctx context.Context, p *pass, from, to string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	contents, err := p.clients.roster.Registry.Update(ctx, func(c *store.Contents) error {
		if c.Turn == from {
			c.Turn = to
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return contents.Turn, nil
}
