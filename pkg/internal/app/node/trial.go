package node

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Every change of the config, of the cluster's settings or of the build is on trial. Package trial makes the decisions.

// change is how a reconcile run differs from what last worked.
type change struct {
	// before is what the node goes back to, and keys what has changed since. Without keys the config is not on trial.
	before trial.Applied
	keys   []string
	// was is how the components were before the change. It is nil at a start.
	was []health.Component
}

// changeTo compares a new plan with what last worked. It comes before the current run is halted.
func (s *supervisor) changeTo(ctx context.Context, planned *inputs.Planned) (tried change) {
	// A new build has a trial of its own.
	if good, _ := s.memory.Recall(); good != nil && !s.options.OnTrial {
		tried.before, tried.keys = *good, planned.Applied().Risks(*good)
	}
	switch running := s.run; {
	case running == nil || len(tried.keys) == 0:
	case len(running.change.keys) > 0 && !running.isDone(stepChanges):
		tried.was = running.change.was
	default:
		tried.was = running.runner.LookAtAll(ctx)
	}
	return tried
}

// watchChange tells the main loop if the run's change breaks the node.
func watchChange(r *run) {
	stage := r.in.Origin.Committing
	why := trial.Watch{
		Before: r.change.was, MustRecover: stage == launcher.AllButEtcd, Applied: r.ended, Steps: r.graph.Steps,
		Patience: cmp.Or(config.Duration(r.in.Spec.Upgrades.Timeout), launcher.DefaultPatience),
		Look: func(ctx context.Context) []health.Component {
			// In a commit's last stage, etcd may have changed its files by the time that anything else fails.
			return slices.DeleteFunc(r.runner.LookAtAll(ctx), func(c health.Component) bool { return stage == launcher.WithEtcd && c.Name != component.Etcd })
		},
	}.Run(r.life)
	if why != "" {
		select {
		case r.shared.requests.broken <- failure{r, why}:
		case <-r.life.Done():
		}
	}
}

// keepChange ends the trial of the config. Only then do other nodes hear of the cluster-wide keys that this server has changed.
func keepChange(ctx context.Context, r *run, progress *supervise.Progress) error {
	if len(r.change.keys) > 0 {
		// The Node and its DNS are left out: they may depend on what other nodes do once they have the change.
		if err := progress.Await(ctx, "the components to stay healthy with the change", trial.Steady(r.runner.ComponentChecks(), r.change.was)); err != nil {
			return err
		}
	}
	if err := r.in.Memory.Keep(r.planned.Applied()); err != nil {
		r.shared.log.Warn("after a restart, the node could not go back to this config", "error", err)
	}
	if !r.in.IsServer() || len(r.change.keys) == 0 {
		return nil
	}
	return progress.Await(ctx, "the cluster to take this server's cluster-wide keys", bounded(func(ctx context.Context) error {
		view, err := r.member().Declare(ctx, r.in.Settings)
		if err != nil {
			return err
		}
		return r.remember(ctx, view)
	}))
}

// workloadsBefore returns the pods that a new build, or its commit, must keep ready. It is called before any component is restarted.
// A later attempt takes the first one's answer, because the first may have broken some of those pods.
func workloadsBefore(ctx context.Context, planned *inputs.Planned, shared *services) (workloads trial.Workloads) {
	in := planned.Inputs
	path := filepath.Join(in.Layout.VersionDir(in.Build.Info.Build), "ready-pods.json")
	if !shared.onTrial && in.Origin.Committing != launcher.AllButEtcd {
		return workloads
	} else if shared.onTrial && launcher.Latest(in.Layout).Attempts > 1 {
		workloads, _ = nodestate.LoadNote[trial.Workloads](path)
		return workloads
	}
	c, err := newClients(planned, func() {})
	if err == nil {
		defer c.close()
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		var pods []corev1.Pod
		pods, err = trial.PodsOn(ctx, c.api, in.Record.NodeName)
		workloads = trial.WorkloadsOf(pods, time.Now())
	}
	if err := errors.Join(err, nodestate.SaveNote(path, workloads)); err != nil {
		shared.log.Debug("the trial may not know which pods were ready before", "error", err)
	}
	return workloads
}

// keepBuild ends the trial of a build, or of one stage of its commit.
func keepBuild(ctx context.Context, r *run, progress *supervise.Progress) error {
	began := time.Now()
	pods := func(ctx context.Context) ([]corev1.Pod, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return trial.PodsOn(ctx, r.clients.api, r.in.Record.NodeName)
	}
	workloads := r.shared.workloads
	if r.in.Origin.Committing == launcher.WithEtcd { // they have been seen to work with all but etcd
		workloads = trial.Workloads{}
	}
	if err := progress.Await(ctx, "the new build to stay healthy", trial.Steady(r.runner.Checks(), r.change.was)); err != nil {
		return err
	} else if err := workloads.Await(ctx, began, pods, progress.Await); err != nil || r.shared.onTrial {
		return err
	} else if err := launcher.AdvanceCommit(r.in.Layout); err != nil {
		return err
	}
	r.shared.requests.replan(commitGoesOn())
	return nil
}

// takeBack returns the node to what worked before the change that a run has on trial.
func (s *supervisor) takeBack(ctx context.Context, r *run, why string) {
	var err error
	if r.in.Origin.Committing != "" {
		s.report.log.Info("taking the upgrade's commit back, because " + why)
		err = launcher.AbandonCommit(s.layout, why)
	} else {
		s.report.log.Info("taking the change of " + strings.Join(r.change.keys, ", ") + " back, because " + why)
		err = s.memory.Reject(r.planned.Applied(), r.change.before, r.state.View().Settings, why)
	}
	if err != nil {
		s.report.log.Warn(err.Error())
	}
	s.reload(ctx, takenBack())
}
