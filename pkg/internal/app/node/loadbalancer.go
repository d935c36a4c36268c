package node

import (
	"context"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/network/nodelb"
)

// reportPorts tells the cluster which ports LoadBalancer Services may take on this node, until the run is halted.
func reportPorts(_ context.Context, r *run, _ *supervise.Progress) error {
	reporter := &nodelb.Reporter{
		API: r.clients.api, Policy: nodelb.PolicyOf(r.desired.Input), Node: r.in.Record.NodeName, Addresses: r.in.Record.Addresses(), Own: r.desired.Input.Ports(),
	}
	r.lasting.Go(func() {
		reporter.Run(r.life, func(_ string, err error) {
			r.shared.board.Note(health.Problem{Code: health.CodeFreePorts, Severity: health.Warning}, "cannot report which ports LoadBalancer Services may take", err)
		})
	})
	return nil
}
