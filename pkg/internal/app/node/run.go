package node

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/lifecycle/runner"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
)

// run is a reconcile run: one pass through the start-up graph, with one plan. It stays the node's picture of itself until the next.
type run struct {
	// in is what the plan was made from, and state is the node's record and view as they are now.
	in      *inputs.Inputs
	desired *apply.Desired
	planned *inputs.Planned
	state   *nodestate.Live

	shared  *services
	clients *clients
	runner  *runner.Runner
	graph   *supervise.Graph
	started time.Time
	// change is what the run has on trial.
	change change
	// earlier holds the steps that runs before this one have done.
	earlier map[string]bool
	// optionalWritten is set once the files that the node can do without are in place.
	optionalWritten atomic.Bool
	// dashboard is set while the dashboard is served.
	dashboard atomic.Pointer[health.Dashboard]

	// life ends when the run is halted. lasting holds what its steps have started for that long.
	life    context.Context
	lasting sync.WaitGroup
	cancel  context.CancelFunc
	// done is closed when the graph has ended, and err is then its result.
	done chan struct{}
	err  error
}

// startRun follows the run before, which may be nil.
func startRun(ctx context.Context, planned *inputs.Planned, shared *services, before *run, tried change, onStep func(health.Step)) (r *run, err error) {
	in := planned.Inputs
	r = &run{
		in: in, desired: planned.Desired, planned: planned, state: nodestate.NewLive(in.Layout, in.Record), shared: shared,
		change: tried, earlier: map[string]bool{}, started: time.Now(), done: make(chan struct{}),
	}
	if before != nil {
		for _, step := range before.graph.Steps() {
			r.earlier[step.Name] = before.earlier[step.Name] || step.State == health.StepDone
		}
	}
	steps, err := startUpGraph(r)
	if err != nil {
		return nil, err
	} else if r.graph, err = supervise.NewGraph(steps, onStep); err != nil {
		return nil, err
	} else if r.clients, err = newClients(planned, shared.storeChanged.Notify); err != nil {
		return nil, err
	}
	r.runner = r.newRunner()
	r.life, r.cancel = context.WithCancel(ctx)
	if r.isTried() {
		r.lasting.Go(func() { watchChange(r) })
	}
	go func() {
		defer close(r.done)
		r.err = r.graph.Run(r.life)
	}()
	return r, nil
}

// nodeCheck names the check of the Node object.
const nodeCheck = "node"

func (r *run) newRunner() *runner.Runner {
	probe := runner.Probe{HTTP: r.clients.http, CRI: r.shared.runtime, View: r.state.View}
	if r.in.IsServer() {
		probe.Member = r.clients.cluster.Etcd
	}
	all := &runner.Runner{Desired: r.desired, Children: r.shared.children, Runtime: r.shared.runtime, Probe: probe, More: []runner.Check{{
		Name: nodeCheck, Run: r.node().Look,
		Needs: []string{component.Kubelet, component.APIServer, component.Balancer, component.ControllerManager, component.PodNetwork},
	}}}
	if r.desired.Input.HasStack(coredns.Name) {
		all.More = append(all.More, runner.Check{
			Name: coredns.Name, Needs: []string{nodeCheck, component.Scheduler, component.KubeProxy},
			Run: func(ctx context.Context) (health.Component, error) { return all.LookAtDNS(ctx, coredns.Labels()) },
		})
	}
	return all
}

// halt ends the graph, and all that its steps have started.
func (r *run) halt() {
	r.cancel()
	<-r.done
	r.lasting.Wait()
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *run) isDone(step string) bool {
	return slices.ContainsFunc(r.graph.Steps(), func(s health.Step) bool { return s.Name == step && s.State == health.StepDone })
}

// reached is isDone, but if this run has failed it also holds for a step that an earlier run has done. So one failure does
// not stop all that the node does in the background.
func (r *run) reached(step string) bool {
	failed := slices.ContainsFunc(r.graph.Steps(), func(s health.Step) bool { return s.State == health.StepFailed })
	return r.isDone(step) || failed && r.earlier[step]
}

func (r *run) isTried() bool { return len(r.change.keys) > 0 || r.in.Origin.Committing != "" }

// remember stores a view, and writes the files that follow from it.
func (r *run) remember(ctx context.Context, view clusterinfo.View) error {
	if !r.in.IsServer() {
		if err := restore.LeaveAbandoned(ctx, r.in.Layout, view, r.shared.log); err != nil {
			return err
		}
	}
	before := r.state.View()
	err := r.state.SaveView(view, r.desired.WriteView)
	if !reflect.DeepEqual(before, r.state.View()) {
		r.shared.nodeChanged.Notify()
	}
	return err
}

// contents returns the cluster's store. It is nil on an agent, and without a quorum.
func (r *run) contents(ctx context.Context) *store.Contents {
	if !r.in.IsServer() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	contents, _ := r.clients.cluster.Store.Read(ctx)
	return contents
}
