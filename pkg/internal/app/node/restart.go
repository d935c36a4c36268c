package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// RestartComponent has the supervisor end a child or a static pod, which is then started again.
func RestartComponent(ctx context.Context, l layout.Layout, name string) error {
	answer, err := awaitSupervisor[health.Status](ctx, l, http.MethodPost, componentRoute+url.PathEscape(name))
	if err != nil {
		return fmt.Errorf("the supervisor does not answer; see `keelson status`: %w", err)
	} else if len(answer.Problems) > 0 {
		return answer.Problems
	}
	return nil
}

func (s *supervisor) restartComponent(ctx context.Context, name string) error {
	const graceSeconds = 30
	p, phase := s.current()
	if p == nil || phase != health.Running {
		return errors.New("the node is still " + string(phase) + "; wait until `keelson status` says otherwise")
	}
	_, isChild := p.Target.Processes[name]
	_, isPod := p.Target.StaticPods[name]
	if !isChild && !isPod {
		return fmt.Errorf("this node does not run %s; `keelson status` lists what it does", name)
	}
	if s.logf("restarting %s, as asked", name); isChild {
		return s.children.Restart(ctx, name)
	} else if err := s.runtime.StopStatic(ctx, name, graceSeconds); err != nil {
		return err
	}
	return s.runtime.SkipBackOff(ctx, name)
}
