package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// retries holds what has failed and is to be tried again. Only the main loop uses it.
type retries struct {
	owed map[health.Code]cause
	// failures counts failures in a row, and runFailures only those of the start-up graph.
	failures, runFailures int
	due                   <-chan time.Time
}

func (r *retries) owe(c cause) {
	r.owed[c.code] = c
	r.failures++
	r.due = time.After(trial.RetryAfter(r.failures))
}

func answerOf(changed []string, err error) control.Reloaded {
	if err == nil {
		return control.Reloaded{Changed: changed}
	}
	problems, _ := errors.AsType[health.Problems](err)
	return control.Reloaded{Failure: err.Error(), WrongConfig: errors.As(err, new(*config.Error)) || slices.ContainsFunc(problems, nodestate.IsOfConfig)}
}

// reload runs the start-up graph again, on a new plan. If there is no good new plan, the old one stays.
func (s *supervisor) reload(ctx context.Context, c cause) control.Reloaded {
	running, wasRunning := s.run.in.Own, s.phase == health.Running
	if wasRunning {
		s.set(func() { s.phase = health.Reloading })
	}
	s.report.reloading(c.doing, wasRunning)
	err := s.attempt(ctx, c)
	if err != nil && wasRunning {
		s.set(func() { s.phase = health.Running })
		s.report.ready()
	}
	return answerOf(s.run.in.Own.Changes(running), err)
}

// reloadAsAsked also tries a change again that was taken back.
func (s *supervisor) reloadAsAsked(ctx context.Context) control.Reloaded {
	s.retries.failures, s.retries.runFailures = 0, 0
	return s.reload(ctx, reloadAsked())
}

// retry logs nothing and keeps the phase, since it may go on for long.
func (s *supervisor) retry(ctx context.Context) {
	s.retries.due = nil
	for _, code := range slices.Sorted(maps.Keys(s.retries.owed)) {
		if c, still := s.retries.owed[code]; still {
			_ = s.attempt(ctx, c) // a failure is owed again
		}
	}
}

func (s *supervisor) attempt(ctx context.Context, c cause) error {
	board := &s.shared.board
	err := s.replan(ctx, c)
	if err == nil {
		// A new plan settles all that was owed, except what needs the config to be read again.
		for code, owed := range s.retries.owed {
			if c.reread || !owed.reread && (c.dropIns || !owed.dropIns) {
				delete(s.retries.owed, code)
				if code != health.CodeApplyFailed { // which stands until a run has succeeded
					board.Clear(code)
				}
			}
		}
		return nil
	}
	s.retries.owe(c)
	problem := health.Problem{Code: c.code, Severity: health.Warning, Fix: "remove the cause; it is tried again by itself"}
	var problems health.Problems
	if errors.As(err, &problems) && len(problems.Only(health.Error)) > 0 {
		err = problems.Only(health.Error) // the host's warnings are shown anyway
	}
	if i := slices.IndexFunc(problems, func(p health.Problem) bool { return p.Code == health.CodeAddressLost }); i >= 0 {
		board.Note(problem, "", problems[i:i+1])
	} else if c.code != health.CodeApplyFailed {
		board.Note(problem, c.doing+" failed, and the node runs on as it was", err)
	}
	return err
}

// reread loads the config of a running node.
func (s *supervisor) reread() (*config.Loaded, error) {
	loaded, err := s.options.LoadConfig()
	if err != nil {
		return nil, err
	} else if now, was := loaded.Spec.DataDir, s.wanted.Spec.DataDir; now != was {
		return nil, fmt.Errorf("%s: dataDir is %s, and cannot change from %s while the node runs; run `keelson stop`, move the directory, and start again",
			loaded.Origin("dataDir"), now, was)
	} else if err := loaded.CheckWhole(s.wanted); err != nil {
		return nil, err
	}
	loaded.Succeed(s.wanted, true)
	if s.run != nil && loaded.Spec.BindAddress != s.run.in.Spec.BindAddress {
		return nil, fmt.Errorf("%s: bindAddress cannot change in a reload; restart the supervisor", loaded.Origin("bindAddress"))
	} else if err := s.memory.Forgive(); err != nil {
		s.report.log.Warn(err.Error())
	}
	return loaded, nil
}

func (s *supervisor) replan(ctx context.Context, c cause) (err error) {
	wanted := s.wanted
	if c.reread {
		wanted, err = s.reread()
	} else if c.dropIns {
		wanted, err = wanted.WithUsualDropIns()
	}
	if err != nil {
		return err
	}
	underWay := !s.run.ended()
	planned, err := s.plan(ctx, wanted)
	if err != nil {
		return err
	} else if planned.Inputs.Spec.BindAddress != s.run.in.Spec.BindAddress {
		s.set(func() { s.wanted = wanted })
		s.shared.requests.restartSupervisor() // going back has changed the key, and the node API must follow
		return nil
	}
	// The files are written while the old run still has the stacks, the operator and the dashboard: a full disk must not cost those.
	if !underWay {
		if err := planned.WriteFiles(ctx); err != nil {
			return err
		}
	}
	tried := s.changeTo(ctx, planned)
	if s.phase == health.Running {
		s.set(func() { s.phase = health.Reloading })
	}
	s.run.halt()
	// The old run may have stored keys or its record since they were read above.
	if underWay {
		if planned, err = s.plan(ctx, wanted); err != nil {
			s.run.err = err // the old run cannot go on either, and this is why
			return err
		}
	}
	s.set(func() { s.wanted = wanted })
	s.report.warn(planned.Warnings)
	return s.switchTo(ctx, planned, tried)
}

// runEnded returns an error only if the host has never been a node, or a build is on trial. Otherwise the supervisor stays and tries again.
func (s *supervisor) runEnded(ctx context.Context) error {
	r, starting := s.run, s.phase == health.Starting
	switch {
	case ctx.Err() != nil:
		return nil
	case r.err != nil && starting && (!r.in.Record.Created || s.options.OnTrial || nodeapi.Refused(r.err) == health.CodeRemoved):
		return r.err
	case s.options.OnTrial:
		// The node is still starting, until the launcher has committed this build and become it.
		s.report.ready()
		return nil
	}
	s.shared.board.Note(health.Problem{Code: health.CodeApplyFailed, Severity: health.Error, Fix: "remove the cause; it is tried again by itself"}, "the node is not as planned", r.err)
	if r.err == nil {
		s.retries.failures, s.retries.runFailures = 0, 0
	} else if s.retries.runFailures++; trial.TakesBack(r.isTried() && r.in.Origin.Committing != launcher.WithEtcd, s.retries.runFailures, r.err) {
		s.takeBack(ctx, r, r.err.Error())
		return nil
	} else if s.retries.owe(cause{code: health.CodeApplyFailed}); starting {
		return nil
	}
	// A command that waits for the phase must find the last line among the events.
	if !starting && r.err == nil {
		s.report.log.Info(fmt.Sprintf("reloaded, in %.1fs", time.Since(r.started).Seconds()))
	}
	if s.set(func() { s.phase = health.Running }); starting {
		s.report.up(r.in)
	} else {
		s.report.ready()
	}
	return nil
}
