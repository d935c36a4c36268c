package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// cause is a reason to plan again.
type cause struct {
	// code and doing are those of the problem if that fails.
	code, doing string
	// reread is set if the config is to be read again.
	reread bool
}

func reloadAsked() cause { return cause{"reload-failed", "reloading the config", true} }

// CodeApplyFailed is the problem of a node whose plan could not be carried out.
const CodeApplyFailed = "apply-failed"

// retries holds what has failed and is to be tried again. Only the main loop uses it.
type retries struct {
	owed map[string]cause
	// failures counts in a row, and passFailures only those of the start-up graph.
	failures, passFailures int
	due                    <-chan time.Time
}

func (r *retries) owe(c cause) {
	r.owed[c.code] = c
	r.failures++
	r.due = time.After(trial.RetryAfter(r.failures))
}

// reload runs the start-up graph again, on a new plan. If there is no good new plan, the old one stays.
func (s *supervisor) reload(ctx context.Context, c cause) (answer Reloaded) {
	running := s.pass.Config
	_, before := s.current()
	if before == health.Running {
		s.setPhase(health.Reloading)
	}
	s.report.reloading(c.doing, before == health.Running)
	err := s.attempt(ctx, c)
	if err != nil && before == health.Running {
		s.setPhase(health.Running)
		s.report.ready()
	}
	return answerOf(s.pass.Config.Changes(running), err)
}

// reloadAsAsked also tries a change again that was taken back.
func (s *supervisor) reloadAsAsked(ctx context.Context) Reloaded {
	s.retries.failures, s.retries.passFailures = 0, 0
	return s.reload(ctx, reloadAsked())
}

// retry does without the log's line and the change of phase, since it may go on for long.
func (s *supervisor) retry(ctx context.Context) {
	s.retries.due = nil
	for _, code := range slices.Sorted(maps.Keys(s.retries.owed)) {
		if c, still := s.retries.owed[code]; still {
			_ = s.attempt(ctx, c) // it is owed again
		}
	}
}

func (s *supervisor) attempt(ctx context.Context, c cause) error {
	err := s.replan(ctx, c.reread)
	if err == nil {
		// One new plan makes up for all that did not need the files.
		for code, owed := range s.retries.owed {
			if c.reread || !owed.reread {
				delete(s.retries.owed, code)
				if code != CodeApplyFailed { // which stands until a pass has succeeded
					s.note(health.Problem{Code: code}, "", nil)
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
	if i := slices.IndexFunc(problems, func(p health.Problem) bool { return p.Code == nodestate.CodeAddressLost }); i >= 0 {
		s.note(problem, "", problems[i:i+1])
	} else if c.code != CodeApplyFailed {
		s.note(problem, c.doing+" failed, and the node runs on as it was", err)
	}
	return err
}

// reread loads the config of a running node.
func (s *supervisor) reread() (*config.Loaded, error) {
	loaded, err := s.LoadConfig()
	if err != nil {
		return nil, err
	} else if now, was := loaded.Spec.DataDir, s.wanted.Spec.DataDir; now != was {
		return nil, fmt.Errorf("%s: dataDir is %s, and cannot change from %s while the node runs; run `keelson stop`, move the directory, and start again",
			loaded.Origin("dataDir"), now, was)
	}
	if err := loaded.CheckWhole(s.wanted); err != nil {
		return nil, err
	}
	loaded.Succeed(s.wanted, true)
	if s.pass != nil && loaded.Spec.BindAddress != s.pass.spec.BindAddress {
		return nil, fmt.Errorf("%s: bindAddress cannot change in a reload; restart the supervisor", loaded.Origin("bindAddress"))
	} else if err := s.memory.Forgive(); err != nil {
		s.logf("warning: %v", err)
	}
	return loaded, nil
}

func (s *supervisor) replan(ctx context.Context, reread bool) (err error) {
	wanted := s.wanted
	if reread {
		if wanted, err = s.reread(); err != nil {
			return err
		}
	}
	underWay := !s.pass.ended()
	node, err := s.prepare(ctx, wanted)
	if err != nil {
		return err
	} else if node.spec.BindAddress != s.pass.spec.BindAddress {
		s.setWanted(wanted)
		signal(s.restarting) // going back has changed it, and the node API must follow
		return nil
	}
	// While the old pass still runs the stacks, the operator and the dashboard: a full disk must not cost those.
	if !underWay {
		if err := node.writeNeeded(ctx); err != nil {
			return err
		}
	}
	tried := s.changeTo(ctx, node)
	if _, phase := s.current(); phase == health.Running {
		s.setPhase(health.Reloading)
	}
	s.pass.halt()
	// The old pass may have stored keys or its record since they were read above.
	if underWay {
		if node, err = s.prepare(ctx, wanted); err != nil {
			s.pass.err = err // the old pass cannot go on either, and this is why
			return err
		}
	}
	s.setWanted(wanted)
	s.report.warn(node.warnings)
	return s.switchTo(ctx, node, tried)
}

// passEnded returns an error only if the host has never been a node, or a build is on trial. Otherwise staying is of more use.
func (s *supervisor) passEnded(ctx context.Context) error {
	p, phase := s.current()
	switch {
	case ctx.Err() != nil:
		return nil
	case p.err != nil && phase == health.Starting && (!p.record.Created || s.onTrial || nodeapi.Refused(p.err) == store.CodeRemoved):
		return p.err
	case s.onTrial:
		// The node is still starting, until the launcher has committed this build and become it.
		s.report.ready()
		return nil
	}
	s.note(health.Problem{Code: CodeApplyFailed, Severity: health.Error, Fix: "remove the cause; it is tried again by itself"}, "the node is not as planned", p.err)
	if p.err == nil {
		s.retries.failures, s.retries.passFailures = 0, 0
	} else if s.retries.passFailures++; trial.TakesBack(p.isTried() && p.origin.Committing != launcher.WithEtcd, s.retries.passFailures, p.err) {
		s.takeBack(ctx, p, p.err.Error())
		return nil
	} else if s.retries.owe(cause{code: CodeApplyFailed}); phase == health.Starting {
		return nil
	}
	s.setPhase(health.Running)
	if phase == health.Starting {
		s.report.up(p)
	} else {
		s.report.reloaded(p)
	}
	return nil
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
	// A figure that moves, or the name of a temporary file, is no news.
	if was, stood := s.standing[problem.Code]; !stood || was.Severity != problem.Severity || withoutNumbers(was.Message) != withoutNumbers(problem.Message) {
		s.report.problem(problem)
	}
	s.standing[problem.Code] = problem
}

func withoutNumbers(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsDigit), "")
}

func (s *supervisor) stands(code string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, stands := s.standing[code]
	return stands
}
