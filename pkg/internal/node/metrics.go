package node

import (
	"context"
	"net"

	"keelson.dev/keelson/pkg/internal/backup"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/meter"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/supervise"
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
			meter.Serve(p.life, listener, func(ctx context.Context) meter.Reading {
				return meter.Reading{
					Status: p.look(ctx), Build: p.build.Info, Certificates: state.Certificates(p.Layout),
					Snapshot: backup.NewShelf(p.Layout, p.spec.Snapshots).Latest(p.record.NodeName, backup.Scheduled, backup.Manual, backup.Upgrade),
				}
			})
		})
	}
	return nil
}
