package node

import (
	"context"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/registry"
)

// turns lets servers follow a change of the cluster's settings one by one, since that may restart etcd and the API server.
type turns struct {
	holder string
	since  time.Time
}

// take reports whether it is this server's turn. A server that keeps the turn too long, or is gone, loses it.
func (t *turns) take(ctx context.Context, p *pass, view cluster.View) bool {
	const longest = 90 * time.Second
	own := p.record.NodeName
	if !p.isServer() || len(view.Servers) < 2 || !p.isDone(membershipStep) {
		return true
	}
	if view.Turn != t.holder {
		t.holder, t.since = view.Turn, time.Now()
	}
	if view.Turn != "" && view.Turn != own && time.Since(t.since) < longest {
		return false
	}
	// Without etcd there is nobody to take turns with.
	now, err := passTurn(ctx, p, view.Turn, own)
	*t = turns{}
	return err != nil || now == own
}

// passTurn changes the turn unless another server has, and returns whose it is.
func passTurn(ctx context.Context, p *pass, from, to string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	contents, err := p.clients.roster.Registry.Update(ctx, func(c *registry.Contents) error {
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
