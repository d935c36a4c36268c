package node

import (
	"context"
	"net"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/ops/metrics"
)

// verdictLifetime is how long scrapes share a verdict on the cluster, which lists all pods.
const verdictLifetime = 20 * time.Second

// serveMetrics serves them until the run is halted. The node works without them.
func serveMetrics(ctx context.Context, r *run, _ *supervise.Progress) error {
	var (
		listener net.Listener
		err      error
	)
	if address := r.in.Spec.MetricsAddress; address != "" {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address)
	}
	r.shared.board.Note(health.Problem{Code: health.CodeMetrics, Severity: health.Warning, Fix: "correct metricsAddress, and run `keelson reload`"}, "cannot serve metrics", err)
	if listener != nil {
		r.lasting.Go(func() {
			var (
				verdict *checkup.Verdict
				judged  time.Time
			)
			metrics.Serve(r.life, listener, func(ctx context.Context) metrics.Reading {
				reading := metrics.Reading{Status: r.shared.status(ctx), Build: r.in.Build.Info, Certificates: nodestate.Certificates(r.in.Layout), Snapshot: r.latestSnapshot()}
				if r.in.IsServer() && time.Since(judged) > verdictLifetime {
					ctx, cancel := context.WithTimeout(ctx, checkTimeout) // or the scrape would time out
					defer cancel()
					verdict, judged = new(checkup.Look(ctx, r.clients.api, r.ownReport(reading.Status))), time.Now()
				}
				reading.Cluster = verdict
				return reading
			})
		})
	}
	return nil
}
