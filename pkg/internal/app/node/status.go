package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/housekeeping"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// controlled is the supervisor as the control API sees it.
type controlled struct{ s *supervisor }

func (c controlled) Brief() health.Status {
	_, phase := c.s.current()
	return health.Status{Phase: phase, Problems: c.s.shared.board.List()}
}

func (c controlled) Reload(ctx context.Context) (control.Reloaded, error) {
	answer := make(chan control.Reloaded, 1)
	select {
	case c.s.shared.requests.reloads <- answer:
		return <-answer, nil
	case <-ctx.Done():
		return control.Reloaded{}, ctx.Err()
	}
}

func (c controlled) Restart() { c.s.shared.requests.restartSupervisor() }

func (c controlled) RestartComponent(ctx context.Context, name string) error {
	r, phase := c.s.current()
	if phase != health.Running {
		return errors.New("the node is still " + string(phase) + "; wait until `keelson status` says otherwise")
	}
	return r.runner.Restart(ctx, name, r.shared.log)
}

// RotateCertificates stores the request, so that it outlasts a power cut.
func (c controlled) RotateCertificates() error {
	defer c.s.shared.nodeChanged.Notify()
	return nodestate.RequestRotation(c.s.layout)
}

// Status checks every component now. It remembers nothing of an earlier check.
func (c controlled) Status(ctx context.Context) health.Status {
	s := c.s
	s.mu.Lock()
	r, phase, wanted, entering := s.run, s.phase, s.wanted, s.entering
	s.mu.Unlock()
	status := health.Status{
		Phase: phase, Role: string(s.options.Role), Version: s.options.Build.Info.Version, PID: os.Getpid(),
		Components: []health.Component{}, Steps: []health.Step{}, Problems: health.Problems{},
	}
	if r == nil {
		if entering != nil {
			status.Steps = entering.Steps()
		}
		return status
	}
	status.Node, status.Address, status.Build, status.Profile = r.in.Record.NodeName, r.in.Record.Address.String(), r.in.Build.Info.Build, r.in.Spec.Profile
	status.Steps, status.Dashboard = r.graph.Steps(), r.dashboard.Load()

	of := func(find func(context.Context, *run) health.Problems) func(context.Context) health.Problems {
		return func(ctx context.Context) health.Problems { return find(ctx, r) }
	}
	finders := []func(context.Context) health.Problems{r.node().Problems, of(vipProblems), of(stackProblems), r.runner.Warnings,
		func(context.Context) health.Problems {
			return append(s.memory.Problems(wanted, r.state.View()), c.unloadedConfig(wanted, phase)...)
		}}
	var looks sync.WaitGroup
	if r.in.IsServer() && (r.in.Record.Created || r.isDone(component.Etcd)) {
		looks.Go(func() { status.Etcd = new(r.clients.cluster.Etcd.Survey(ctx, r.state.View().Servers)) })
		finders = append(finders, of(quotaProblems), of(storeProblems))
	}
	found := make([]health.Problems, len(finders))
	for i, find := range finders {
		looks.Go(func() { found[i] = find(ctx) })
	}
	status.Components = r.runner.LookAtAll(ctx)
	looks.Wait()

	status.Problems = append(status.Problems, r.planned.Warnings...)
	// A damaged database explains why this member has no quorum, and the advice for a lost quorum would be wrong.
	if !s.shared.board.Stands(health.CodeDatabaseDamaged) {
		status.Problems = append(status.Problems, housekeeping.QuorumProblems(status.Etcd)...)
	}
	status.Problems = append(append(status.Problems, slices.Concat(found...)...), s.shared.board.List()...)
	_, now := s.current()
	status.Healthy = phase == health.Running && now == health.Running && len(status.Problems.Only(health.Error)) == 0 &&
		!slices.ContainsFunc(status.Components, func(c health.Component) bool { return !c.Healthy })
	return status
}

// unloadedConfig warns if the config's files have a change that the node has not loaded.
func (c controlled) unloadedConfig(wanted *config.Loaded, phase health.Phase) health.Problems {
	if phase != health.Running || c.s.shared.board.Stands(reloadAsked().code) {
		return nil
	}
	warn := func(message, fix string) health.Problems {
		return health.Problems{{Code: health.CodeConfigNotLoaded, Severity: health.Warning, Message: message, Fix: fix}}
	}
	if onDisk, err := c.s.options.LoadConfig(); err != nil {
		return warn("the config on disk is not the one that is loaded, and has faults: "+err.Error(), "correct it, and run `keelson reload`")
	} else if keys := unloadedKeys(onDisk, wanted); len(keys) > 0 {
		return warn("the config on disk differs from the one that is loaded, in "+strings.Join(keys, ", "), "run `keelson reload`")
	}
	return nil
}

// unloadedKeys leaves out a token file that has been deleted together with its key, as a fleet does after a join.
func unloadedKeys(onDisk, loaded *config.Loaded) []string {
	_, err := os.Stat(loaded.Spec.TokenFile)
	gone := onDisk.Spec.TokenFile == "" && errors.Is(err, fs.ErrNotExist)
	return slices.DeleteFunc(onDisk.Changes(loaded), func(key string) bool { return gone && key == "tokenFile" })
}

func quotaProblems(ctx context.Context, r *run) health.Problems {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	space, _ := r.clients.cluster.Etcd.Space(ctx) // etcd's health check reports a failure
	return space.Problem()
}

func storeProblems(ctx context.Context, r *run) health.Problems {
	contents := r.contents(ctx)
	if contents == nil || !r.reached(stepMembership) {
		return nil
	}
	return append(restore.Problems(contents), membership.Problems(contents)...)
}
