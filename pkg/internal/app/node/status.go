package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/diagnose"
)

// status looks at every component now. Nothing in it is remembered from an earlier look.
func (s *supervisor) status(ctx context.Context) health.Status {
	s.mu.Lock()
	p, phase, wanted := s.pass, s.phase, s.wanted
	s.mu.Unlock()
	if p == nil {
		return s.statusOnEntering()
	}
	status := health.Status{
		Phase: phase, Node: p.record.NodeName, Role: string(s.Role), Address: p.record.Address.String(), Version: s.Build.Info.Version, PID: os.Getpid(),
		Build: s.Build.Info.Build, Profile: p.spec.Profile, Steps: p.graph.Steps(), Dashboard: p.dashboard.Load(),
	}
	finders := []func(context.Context) health.Problems{p.pressureProblems, p.vipProblems, p.stackProblems, p.policyProblems,
		func(context.Context) health.Problems { return s.changeProblems(p, wanted, phase) }}
	var looks sync.WaitGroup
	if p.isServer() && (p.record.Created || p.isDone(component.Etcd)) {
		looks.Go(func() { status.Etcd = new(p.clients.roster.Etcd.Survey(ctx, nodestate.LoadView(p.Layout).Servers)) })
		finders = append(finders, p.quotaProblems, p.clusterProblems)
	}
	found := make([]health.Problems, len(finders))
	for i, find := range finders {
		looks.Go(func() { found[i] = find(ctx) })
	}
	status.Components = p.lookAtComponents(ctx)
	looks.Wait()

	status.Problems = append(health.Problems{}, p.warnings...)
	// A damaged database explains why this member has no quorum, and the advice for a lost quorum would be wrong.
	if !s.stands(diagnose.CodeDamaged) {
		status.Problems = append(status.Problems, quorumProblems(status.Etcd)...)
	}
	status.Problems = append(append(status.Problems, slices.Concat(found...)...), s.standingProblems()...)
	_, now := s.current()
	status.Healthy = phase == health.Running && now == health.Running && len(status.Problems.Only(health.Error)) == 0 &&
		!slices.ContainsFunc(status.Components, func(c health.Component) bool { return !c.Healthy })
	return status
}

func (s *supervisor) standingProblems() (problems health.Problems) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, code := range slices.Sorted(maps.Keys(s.standing)) {
		problems = append(problems, s.standing[code])
	}
	return problems
}

// lookAtComponents looks at them all at once.
func (p *pass) lookAtComponents(ctx context.Context) []health.Component {
	components := p.components()
	all := make([]health.Component, len(components))
	var looks sync.WaitGroup
	for i, c := range components {
		looks.Go(func() {
			found, err := c.look(ctx)
			found.Name, found.Healthy = c.name, err == nil
			if err != nil {
				found.Detail = err.Error()
			}
			all[i] = found
		})
	}
	looks.Wait()
	blame(components, all)
	return all
}

// clusterProblems are those that the registry shows.
func (p *pass) clusterProblems(ctx context.Context) health.Problems {
	contents := p.contents(ctx)
	if contents == nil || !p.reached(membershipStep) {
		return nil
	}
	problems := append(restoreProblems(contents), orphanedKeys(contents.View())...)
	for _, name := range slices.Sorted(maps.Keys(contents.Nodes)) {
		node := contents.Nodes[name]
		if refusal, is := errors.AsType[*store.Refusal](contents.CheckServing(node, node.Hosts()...)); is {
			refusal.Severity = health.Warning
			problems = append(problems, refusal.Problem)
		}
	}
	return problems
}

func (p *pass) policyProblems(ctx context.Context) health.Problems {
	if !p.record.HasFlannel() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	warning, _ := p.clients.askPodNetwork(ctx) // a failure shows as the component's
	if warning == "" {
		return nil
	}
	return health.Problems{{
		Code: "network-policy-stale", Severity: health.Warning, Message: warning,
		Fix: "the last rules stay, and follow again when the API answers; see `keelson logs " + component.PodNetwork + "`",
	}}
}

func (s *supervisor) statusOnEntering() health.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := health.Status{
		Phase: health.Starting, Role: string(s.Role), Version: s.Build.Info.Version, PID: os.Getpid(),
		Components: []health.Component{}, Steps: []health.Step{}, Problems: health.Problems{},
	}
	if s.entering != nil {
		status.Steps = s.entering.Steps()
	}
	return status
}

// findDamage looks into the log of a child that keeps failing, for signs of a damaged database.
func findDamage(ctx context.Context, p *pass) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, name := range []string{component.Etcd, component.Containerd} {
		// containerd may also stay up, without the plugin that Kubernetes talks to.
		if child := p.children.State(name); child.Unstable || name == component.Containerd && child.PID != 0 && p.runtime.Check(ctx) != nil {
			if problems := diagnose.Damage(p.Layout, name); len(problems) > 0 {
				return problems
			}
		}
	}
	return nil
}

// quorumProblems leaves a lone member's failure to the component etcd.
func quorumProblems(quorum *health.Quorum) health.Problems {
	if quorum == nil || quorum.Voters < 2 || quorum.Healthy == quorum.Voters {
		return nil
	}
	var down []string
	for _, member := range quorum.Members {
		if !member.Healthy && member.Role != health.Learner {
			down = append(down, member.Name)
		}
	}
	if quorum.Held {
		return health.Problems{{
			Code: "etcd-member-down", Severity: health.Warning, Message: "etcd is without " + strings.Join(down, ", "),
			Fix: "bring that server back; or, if it is gone for good, run `keelson node remove` for it",
		}}
	}
	return health.Problems{{
		Code: "no-quorum", Severity: health.Error, Fix: "bring the other servers back, in any order; pods keep running meanwhile. If they are gone for good, run `keelson repair quorum`",
		Message: fmt.Sprintf("etcd has no quorum, which takes %d of its %d servers, so the API does not work", etcd.Majority(quorum.Voters), quorum.Voters),
	}}
}

// blame replaces the symptoms of each component with the root cause among those that it needs.
func blame(components []part, found []health.Component) {
	for i, c := range components {
		for _, other := range found[:i] {
			if !found[i].Healthy && !other.Healthy && slices.Contains(c.needs, other.Name) {
				found[i].Cause, found[i].Detail = cmp.Or(other.Cause, other.Name), ""
				break
			}
		}
	}
}
