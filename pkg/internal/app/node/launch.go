package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Launch tries the node's candidate, if it has one, holding the node's lock on its behalf.
func Launch(ctx context.Context, l layout.Layout, args []string, reload <-chan os.Signal, progress io.Writer) error {
	held, err := lock(l)
	if err != nil {
		return err
	}
	defer held.Close()
	report := newReporter(progress, time.Now())
	defer report.close()
	// Neither a full disk nor a missing socket may keep the node from going back.
	_ = report.open(l)
	report.publishTo(control.EventsAt(l))
	if stop, err := control.Serve(ctx, l, nil); err == nil {
		defer stop()
	}
	maintenance, _ := nodestate.LoadMaintenance(l)
	return launcher.Launcher{
		Layout: l, Args: args, Reload: reload, Output: progress, Log: report.log, ConfigFiles: maintenance.ConfigFiles,
		Patience: cmp.Or(config.Duration(maintenance.Upgrades.Timeout), launcher.DefaultPatience),
		Prepare: func(ctx context.Context, candidate string, terms launcher.Terms) error {
			defer report.keepAlive(ctx)()
			return upgrade.PrepareTrial(ctx, l, candidate, terms, report.log)
		},
	}.Settle(ctx)
}

// StageInstalled makes a newly installed file the node's candidate. What keeps it from that is only a warning.
func StageInstalled(l layout.Layout) (health.Problems, error) {
	held, err := lock(l)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	if err := launcher.StageInstalled(l); err != nil {
		return health.Problems{launcher.NotStaged(err)}, nil
	}
	return nil, nil
}

func lock(l layout.Layout) (io.Closer, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a node needs root; run it with sudo")
	}
	held, err := supervise.Lock(l.Lock)
	if errors.As(err, new(*supervise.HeldError)) {
		return nil, fmt.Errorf("%w; see `keelson status`, or end it with `keelson stop`", err)
	}
	return held, err
}
