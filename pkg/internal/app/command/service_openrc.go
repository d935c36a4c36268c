package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// installOpenRC is the end of `keelson service install` on a host that runs OpenRC.
func (a *app) installOpenRC(ctx context.Context, c *cli.Context, l layout.Layout, role clusterinfo.Role) error {
	for _, step := range []func() error{
		func() error { return launcher.Prefer(l) }, func() error { return systemd.SetRole(l, role) }, func() error { return openrc.Install(ctx) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if a.progressf("The service %s is enabled, for %s.", openrc.Service, role.WithArticle()); c.Bool("no-start") {
		return nil
	}
	first := !nodestate.HasNode(l)
	// Stop a supervisor that was started by hand, because it would keep the service's supervisor from running.
	if err := teardown.Hold(ctx, l, a.log(), func(*teardown.Node) error { return nil }); err != nil {
		return err
	} else if err := openrc.Restart(ctx); err != nil {
		return err
	}
	// OpenRC does not wait for a service to be ready.
	waiting, cancel := context.WithTimeout(ctx, c.Duration("timeout"))
	defer cancel()
	for !control.At(l).AtRest(waiting) {
		if retry.Pause(waiting, 500*time.Millisecond); waiting.Err() != nil {
			return fmt.Errorf("the node is not up after %s, and keeps trying; see `keelson status` and %s-%s.log", c.Duration("timeout"), l.LogDir, role)
		}
	}
	if status, err := control.At(l).Status(ctx); err != nil || status.Phase != health.Running {
		return errors.New("the node has failed to start, and keeps trying; see `keelson status`")
	} else if a.progressf("The node is up."); first && role == clusterinfo.Server {
		a.progressf("%s", backup.KeepTheKey(installed()))
	}
	return nil
}
