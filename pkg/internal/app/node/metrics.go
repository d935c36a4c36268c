package node

import (
	"context"
	"net"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/metrics"
)

// serveMetrics does so for as long as the pass is the node's. The node works without them.
func (p *pass) serveMetrics(ctx context.Context, _ *supervise.Progress) error {
	var (
		listener net.Listener
		err      error
	)
	if address := p.spec.MetricsAddress; address != "" {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address)
	}
	p.note(health.Problem{Code: "metrics", Severity: health.Warning, Fix: "correct metricsAddress, and run `keelson reload`"}, "cannot serve metrics", err)
	if listener != nil {
		p.lasting.Go(func() {
			metrics.Serve(p.life, listener, func(ctx context.Context) metrics.Reading {
				return metrics.Reading{
					Status: p.look(ctx), Build: p.build.Info, Certificates: nodestate.Certificates(p.Layout),
					Snapshot: backup.NewShelf(p.Layout, p.spec.Snapshots).Latest(p.record.NodeName, backup.Scheduled, backup.Manual, backup.Upgrade),
				}
			})
		})
	}
	return nil
}
