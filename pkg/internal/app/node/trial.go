package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Every change of the config, of the cluster's settings or of the build is on trial. The decisions are package trial's.

const trialStep = "changes"

// change is how a pass differs from what last worked.
type change struct {
	// before is what the node goes back to, and keys what has changed since. Without keys the config is not on trial.
	before trial.Applied
	keys   []string
	// was is how the components were with that. It is nil at a start.
	was []health.Component
}

// failure is a change that has broken the node.
type failure struct {
	pass *pass
	why  string
}

func (p *prepared) applied() trial.Applied {
	return trial.Applied{Config: p.Config.WithoutJoinToken(p.isServer()), Settings: p.settings}
}

// changeTo compares a new plan with what last worked. It comes before the running pass is halted.
func (s *supervisor) changeTo(ctx context.Context, node *prepared) (tried change) {
	// A new build has a trial of its own.
	if good, _ := s.memory.Recall(); good != nil && !s.onTrial {
		tried.before, tried.keys = *good, node.applied().Risks(*good)
	}
	switch running := s.pass; {
	case running == nil || len(tried.keys) == 0:
	case len(running.change.keys) > 0 && !running.isDone(trialStep):
		tried.was = running.change.was
	default:
		tried.was = running.lookAtComponents(ctx)
	}
	return tried
}

func (p *pass) isTried() bool { return len(p.change.keys) > 0 || p.origin.Committing != "" }

// watchChange tells the main loop of a component that keeps exiting, and of a healthy node that does not become so again.
func (p *pass) watchChange(ctx context.Context) {
	var crashes trial.Crashes
	for _, c := range p.change.was {
		if !c.Healthy {
			crashes.Excused = append(crashes.Excused, c.Name)
		}
	}
	// etcd may have changed its files by the time that anything else fails.
	lastOfCommit := p.origin.Committing == launcher.WithEtcd
	mustRecover := p.change.was != nil && len(crashes.Excused) == 0 || p.origin.Committing == launcher.AllButEtcd
	patience := cmp.Or(config.Duration(p.spec.Upgrades.Timeout), launcher.DefaultPatience)
	for ended := (time.Time{}); ended.IsZero() || time.Since(ended) < trial.WatchedFor; {
		if retry.Pause(ctx, 2*time.Second); ctx.Err() != nil {
			return
		}
		components := p.lookAtComponents(ctx)
		if lastOfCommit {
			components = slices.DeleteFunc(components, func(c health.Component) bool { return c.Name != component.Etcd })
		}
		why := crashes.Look(time.Now(), components)
		if p.ended() {
			ended = cmp.Or(ended, time.Now())
		} else if why == "" && mustRecover && time.Since(p.started) > patience {
			why = fmt.Sprintf("the node was not healthy within %s; %s", patience, p.waits())
		}
		if why != "" && ctx.Err() == nil {
			select {
			case p.broken <- failure{p, why}:
			case <-ctx.Done():
			}
			return
		}
	}
}

func (p *pass) waits() string {
	var waits []string
	for _, step := range p.graph.Steps() {
		if step.State == health.StepRunning && step.WaitingFor != "" {
			waits = append(waits, strings.TrimSuffix("it waited for "+step.WaitingFor+": "+step.Detail, ": "))
		}
	}
	return strings.Join(waits, "; ")
}

// keepChange ends the trial of the config. Only then do other nodes hear of the cluster-wide keys that this server has changed.
func (p *pass) keepChange(ctx context.Context, progress *supervise.Progress) error {
	if len(p.change.keys) > 0 {
		// The Node and its DNS may depend on what other nodes do once they have the change.
		own := slices.DeleteFunc(p.components(), func(c part) bool { return c.name == nodeComponent || c.name == dnsComponent })
		if err := p.awaitSteady(ctx, progress, "the components to stay healthy with the change", own); err != nil {
			return err
		}
	}
	if err := p.memory.Keep(p.applied()); err != nil {
		p.logf("warning: after a restart, the node could not go back to this config: %v", err)
	}
	if !p.isServer() || len(p.change.keys) == 0 {
		return nil
	}
	return progress.Await(ctx, "the cluster to take this server's cluster-wide keys", bounded(func(ctx context.Context) error {
		contents, err := p.clients.roster.Registry.Update(ctx, func(c *store.Contents) error {
			if c.Halt.Server == p.record.NodeName && maps.Equal(c.Halt.Settings, p.settings) {
				c.Halt = clusterinfo.Halt{} // they work here now
			}
			return c.Declare(p.record.NodeName, p.Config.Declaration())
		})
		if err != nil {
			return err
		}
		return p.remember(contents.View())
	}))
}

// awaitSteady waits until components have been healthy for a while, or are seen to be those that ran before the change.
func (p *pass) awaitSteady(ctx context.Context, progress *supervise.Progress, what string, components []part) error {
	var (
		was   []health.Component
		since time.Time
	)
	return progress.Await(ctx, what, func(ctx context.Context) error {
		var now []health.Component
		for _, c := range components {
			found, err := c.look(ctx)
			if err != nil {
				was = nil
				retry.Pause(ctx, time.Second)
				return fmt.Errorf("%s: %w", c.name, err)
			}
			found.Name, found.Healthy = c.name, true
			now = append(now, found)
		}
		if !slices.Equal(now, was) {
			was, since = now, time.Now()
		}
		if restarted := slices.ContainsFunc(now, func(c health.Component) bool { return !slices.Contains(p.change.was, c) }); restarted && time.Since(since) < trial.SteadyFor {
			retry.Pause(ctx, time.Second)
			return errors.New("they have been so for only a moment")
		}
		return nil
	})
}

// keepBuild ends the trial of a build, or of one stage of its commit.
func (p *pass) keepBuild(ctx context.Context, progress *supervise.Progress) error {
	if err := p.awaitSteady(ctx, progress, "the new build to stay healthy", p.components()); err != nil || p.onTrial {
		return err
	}
	if err := launcher.AdvanceCommit(p.Layout); err != nil {
		return err
	}
	signal(p.committing)
	return nil
}

// takeBack returns the node to what worked before the change that a pass has on trial.
func (s *supervisor) takeBack(ctx context.Context, p *pass, why string) {
	var err error
	if p.origin.Committing != "" {
		s.logf("taking the upgrade's commit back, because %s", why)
		err = launcher.AbandonCommit(p.Layout, why)
	} else {
		s.logf("taking the change of %s back, because %s", strings.Join(p.change.keys, ", "), why)
		err = s.memory.Reject(p.applied(), p.change.before, nodestate.LoadView(p.Layout).Settings, why)
	}
	if err != nil {
		s.logf("warning: %v", err)
	}
	s.reload(ctx, cause{code: "take-back-failed", doing: "going back to what last worked"})
}

// reportHalt stops a change of the cluster's settings that has broken this server from going on to the others.
func (p *pass) reportHalt(ctx context.Context, view clusterinfo.View) error {
	if !p.isServer() || view.Halt.Server != "" || !p.memory.Refuses(view.Settings) {
		return nil
	}
	_, rejected := p.memory.Recall()
	if rejected == nil {
		return nil
	}
	headline, _, _ := strings.Cut(rejected.Why, "; its last lines")
	return bounded(func(ctx context.Context) error {
		_, err := p.clients.roster.Registry.Update(ctx, func(c *store.Contents) error {
			c.Halt = clusterinfo.Halt{Server: p.record.NodeName, Settings: view.Settings, Why: fmt.Sprintf("%.300s", headline)}
			return nil
		})
		return err
	})(ctx)
}

// CodeTakenBack is the problem of a node that runs without a change, because that has broken it.
const CodeTakenBack = "config-taken-back"

// changeProblems says which change the node runs without, and whether its files have one that it has not loaded.
func (s *supervisor) changeProblems(p *pass, wanted *config.Loaded, phase health.Phase) (problems health.Problems) {
	warn := func(code, message, fix string) {
		problems = append(problems, health.Problem{Code: code, Severity: health.Warning, Message: message, Fix: fix})
	}
	view := nodestate.LoadView(p.Layout)
	if _, rejected := s.memory.Recall(); rejected != nil && (rejected.Config == wanted.Fingerprint() || s.memory.Refuses(view.Settings)) {
		warn(CodeTakenBack, fmt.Sprintf("the change of %s was taken back, and the node runs with the config that last worked: %s", strings.Join(rejected.Keys, ", "), rejected.Why),
			"correct it, and run `keelson reload`, which tries it again")
	} else if halt := view.Halt; halt.Server != "" {
		warn("settings-halted", fmt.Sprintf("the latest change of the cluster-wide keys has broken %s, and goes to no other node: %s", halt.Server, halt.Why),
			"correct it where it was made; or remove the cause on "+halt.Server+", and run `keelson reload` there")
	}
	if phase != health.Running || s.stands(reloadAsked().code) {
		return problems
	}
	const code = "config-not-loaded"
	if onDisk, err := s.LoadConfig(); err != nil {
		warn(code, "the config on disk is not the one that is loaded, and has faults: "+err.Error(), "correct it, and run `keelson reload`")
	} else if keys := onDisk.Changes(wanted); len(keys) > 0 {
		warn(code, "the config on disk differs from the one that is loaded, in "+strings.Join(keys, ", "), "run `keelson reload`")
	}
	return problems
}

// loadAtStart reads the config. If only its extraArgs are wrong, a node that has worked before starts as it last did, as it
// would after trying them.
func (s *supervisor) loadAtStart() (*config.Loaded, error) {
	loaded, err := s.LoadConfig()
	refused, _ := errors.AsType[*config.Error](err)
	if refused == nil || refused.Rest == nil {
		return loaded, err
	}
	good, _ := trial.Open(layout.New(refused.Rest.Spec.DataDir).LastGood).Recall()
	if good == nil {
		return nil, err
	}
	s.logf("warning: starting with the config that last worked: %v", err)
	return refused.Rest.TakenBackTo(good.Config), nil
}
