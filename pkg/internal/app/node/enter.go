package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// What comes before the start-up graph, since the plan depends on it: a pending restore, joining, and an agent's certificates.

// askAgainAfter keeps a node that waits well within the node API's limits.
const askAgainAfter = 500 * time.Millisecond

// carryOutRestore comes before the inputs are gathered, which would refuse the data that is to be replaced.
func (s *supervisor) carryOutRestore(ctx context.Context) error {
	if !backup.IsPending(s.layout) {
		return nil
	}
	defer s.report.keepAlive(ctx)()
	return restore.Executor{
		Layout: s.layout, Role: s.options.Role, Self: s.options.Build.Info, Log: s.report.log,
		BecameNode: func() error { return s.report.open(s.layout) },
		NewRecord: func(ctx context.Context, snapshot backup.Manifest) (*nodestate.Record, error) {
			return inputs.RecordFor(ctx, s.options.Build.Build, s.wanted, s.memory, snapshot)
		},
	}.CarryOut(ctx)
}

// enter returns the node's first plan. It waits for as long as no server answers, the clock is wrong, or the node's address is missing.
func (s *supervisor) enter(ctx context.Context) (planned *inputs.Planned, err error) {
	graph, err := supervise.NewGraph([]supervise.Step{{Name: "join", Run: func(ctx context.Context, progress *supervise.Progress) error {
		return progress.Await(ctx, "the cluster to answer, a right clock and the node's address", func(ctx context.Context) (err error) {
			select {
			case <-s.shared.requests.restart:
				return retry.GiveUp(ErrRestart)
			case <-s.options.Reload:
				s.reloadOnEntering()
			case answer := <-s.shared.requests.reloads:
				answer <- s.reloadOnEntering()
			default:
			}
			if planned, err = s.plan(ctx, s.wanted); errors.Is(err, nodeapi.ErrUnavailable) || endsByItself(err) {
				retry.Pause(ctx, askAgainAfter)
				return err
			} else if err != nil {
				return retry.GiveUp(err)
			}
			return nil
		})
	}}}, func(health.Step) {})
	if err != nil {
		return nil, err
	}
	s.set(func() { s.entering = graph })

	done := make(chan error)
	go func() { done <- graph.Run(ctx) }()
	tick := time.NewTicker(tickInterval())
	defer tick.Stop()
	for {
		select {
		case err := <-done:
			return planned, cmp.Or(errors.Unwrap(err), err) // without the step's name
		case <-tick.C:
			s.report.tick(graph.Steps(), true)
		}
	}
}

func (s *supervisor) reloadOnEntering() control.Reloaded {
	s.report.log.Info(reloadAsked().doing)
	loaded, err := s.reread()
	if err != nil {
		s.report.log.Warn("the old config stays", "error", err)
		return answerOf(nil, err)
	}
	defer s.set(func() { s.wanted = loaded })
	return answerOf(loaded.Changes(s.wanted), nil)
}

// endsByItself reports whether a start has failed for a reason that may pass.
func endsByItself(err error) bool {
	problems, _ := errors.AsType[health.Problems](err)
	return errors.Is(err, pki.ErrClock) || slices.ContainsFunc(problems, func(p health.Problem) bool {
		return p.Code == health.CodeClock || p.Code == health.CodeAddressLost || p.Code == health.CodeClonedServer
	})
}

// plan returns a node that has passed preflight. New NodeSettings with which no plan can be made are taken back.
func (s *supervisor) plan(ctx context.Context, wanted *config.Loaded) (*inputs.Planned, error) {
	planned, err := s.planOnce(ctx, wanted)
	if report := s.memory.SettingsReport(); err == nil || report.Failure != "" || maps.Equal(report.Given, report.Has) || errors.Is(err, nodeapi.ErrUnavailable) || endsByItself(err) {
		return planned, err
	}
	_ = s.memory.SetAside(err.Error()) // the memory holds it even if the disk does not
	if planned, err = s.planOnce(ctx, wanted); err != nil {
		_ = s.memory.SetAside("") // they were not the cause
	}
	return planned, err
}

// planOnce first joins the cluster, if that is still to do.
func (s *supervisor) planOnce(ctx context.Context, wanted *config.Loaded) (*inputs.Planned, error) {
	gather := func() (*inputs.Inputs, error) {
		return inputs.Gather(s.options.Build.Build, s.options.Role, s.memory.Config(wanted), s.memory, nil)
	}
	in, err := gather()
	if err == nil && in.Outside {
		if err = inputs.Join(ctx, in, s.options.Role); err == nil {
			s.report.log.Info("joined the cluster at " + in.Spec.Server + ", as " + s.options.Role.WithArticle())
			in, err = gather()
		}
	}
	if err != nil {
		return nil, err
	}
	return in.Plan(ctx)
}

// loadAtStart reads the config. If only its extraArgs or containerd's drop-ins are wrong, a node that has worked before starts
// as it last did, as it would after trying them.
func loadAtStart(load func() (*config.Loaded, error), log *slog.Logger) (*config.Loaded, error) {
	loaded, err := load()
	rest := config.Rest(err)
	if rest == nil {
		return loaded, err
	}
	good, _ := trial.Open(layout.New(rest.Spec.DataDir).LastGood).Recall()
	if good == nil {
		return nil, err
	}
	log.Warn("starting with the config that last worked", "error", err)
	return rest.TakenBackTo(good.Config), nil
}
