package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/health"
)

// reload runs the start-up graph again, on a new plan. If there is no good new plan, the old one stays.
func (s *supervisor) reload(ctx context.Context, code, why string, load func() (*config.Loaded, error)) {
	_, before := s.current()
	if before == health.Running {
		s.setPhase(health.Reloading)
	}
	s.report.reloading(why, before == health.Running)
	err := s.replan(ctx, load)
	s.note(health.Problem{Code: code, Severity: health.Warning, Fix: "correct it, and send the supervisor SIGHUP"},
		why+" failed, and the node runs on as it was", err)
	if err != nil && before == health.Running {
		s.setPhase(health.Running)
		s.report.ready()
	}
}

func (s *supervisor) replan(ctx context.Context, load func() (*config.Loaded, error)) error {
	loaded, err := load()
	if err != nil {
		return err
	}
	if now, was := loaded.Spec.DataDir, s.pass.Layout.DataDir; now != was {
		return fmt.Errorf("%s: dataDir is %s, and cannot change from %s while the node runs; run `keelson stop`, move the directory, and start again",
			loaded.Origin("dataDir"), now, was)
	}
	if loaded.Spec.BindAddress != s.pass.spec.BindAddress {
		return fmt.Errorf("%s: bindAddress cannot change in a reload; restart the supervisor", loaded.Origin("bindAddress"))
	}
	underWay := !s.pass.ended()
	node, err := s.prepare(ctx, loaded)
	if err != nil {
		return err
	}
	s.pass.halt()
	// The old pass may have stored keys or its record since they were read above.
	if underWay {
		if node, err = s.prepare(ctx, loaded); err != nil {
			s.pass.err = err // the old pass cannot go on either, and this is why
			return err
		}
	}
	s.report.warn(node.warnings)
	return s.switchTo(ctx, node)
}

// note keeps a problem in the node's status for as long as err is not nil, and logs it when it is new.
func (s *supervisor) note(problem health.Problem, what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.standing, problem.Code)
		return
	}
	problem.Message = strings.TrimPrefix(what+": ", ": ") + err.Error()
	if whole := (health.Problems{}); what == "" && errors.As(err, &whole) {
		problem.Severity, problem.Message, problem.Fix = whole[0].Severity, whole[0].Message, whole[0].Fix
	}
	if s.standing[problem.Code] != problem {
		s.report.problem(problem)
	}
	s.standing[problem.Code] = problem
}
