package node

import (
	"bytes"
	"context"
	"errors"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/fastboot"
	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// giveHeadStart does not fail, and does not try for long: the control plane comes up without it.
func (p *pass) giveHeadStart(ctx context.Context, _ *supervise.Progress) error {
	// Among several servers, another leads meanwhile.
	if len(p.view.Servers) > 1 || p.record.Joins() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	_ = retry.Until(ctx, func(ctx context.Context) error {
		if p.record.Created {
			return errors.Join(p.releaseLease(ctx, component.ControllerManager), p.releaseLease(ctx, component.Scheduler))
		} else if bytes.Contains(p.Target.StaticPods[component.APIServer].File.Content, []byte("--feature-gates")) {
			return nil // upstream's roles depend on them
		}
		return fastboot.CreateRights(ctx, p.clients.api)
	})
	return nil
}

func (p *pass) releaseLease(ctx context.Context, name string) error {
	if _, planned := p.Target.StaticPods[name]; !planned {
		return nil
	}
	return fastboot.ReleaseLease(ctx, p.clients.api, name, func() (time.Time, error) {
		container, err := p.runtime.SystemContainer(ctx, map[string]string{"component": name}, nil)
		if errors.Is(err, cri.ErrNoPod) || err == nil && !container.Running {
			return time.Time{}, nil
		}
		return container.Started, err
	})
}
