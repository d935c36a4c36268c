package node

import (
	"context"
	"errors"
	"log/slog"

	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// claimForUnit leaves it to the unit alone to end the node's processes and pods. A failure is no reason for the node to stay down.
func claimForUnit(ctx context.Context, l layout.Layout, log *slog.Logger) {
	if !launcher.InUnit() {
		return
	}
	if err := systemd.With(ctx, func(manager systemd.Systemd) error {
		daemons, err := teardown.Daemons(l)
		var pids []int
		for _, daemon := range daemons {
			pids = append(pids, daemon.PID)
		}
		return errors.Join(err, manager.Adopt(ctx, pids), manager.SparePods(ctx))
	}); err != nil {
		log.Warn("a shutdown may end the pods without their hooks and grace periods", "error", err)
	}
}
