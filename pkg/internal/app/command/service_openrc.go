package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// installOpenRC is the end of `keelson service install` on a host that runs OpenRC.
func (a *app) installOpenRC(ctx context.Context, c *cli.Context, l layout.Layout, role clusterinfo.Role) error {
	if err := launcher.Prefer(l); err != nil {
		return err
	} else if err := systemd.SetRole(l, role); err != nil {
		return err
	} else if err := openrc.Install(ctx); err != nil {
		return err
	}
	if a.progressf("The service %s is enabled, for %s.", openrc.Service, role.WithArticle()); c.Bool("no-start") {
		return nil
	}
	return a.startService(ctx, l, func() error { return restartOpenRC(ctx, l, role, c.Duration("timeout")) })
}

func restartOpenRC(ctx context.Context, l layout.Layout, role clusterinfo.Role, timeout time.Duration) error {
	if err := openrc.Restart(ctx); err != nil {
		return err
	}
	// OpenRC does not wait for a service to be ready.
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !control.At(l).AtRest(waiting) {
		if retry.Pause(waiting, 500*time.Millisecond); waiting.Err() != nil {
			return fmt.Errorf("the node is not up after %s, and keeps trying; see `keelson status` and %s-%s.log", timeout, l.LogDir, role)
		}
	}
	if status, err := control.At(l).Status(ctx); err != nil || status.Phase != health.Running {
		return errors.New("the node has failed to start, and keeps trying; see `keelson status`")
	}
	return nil
}
