// Package node composes the groups below it into a running server or agent. It holds no rule or protocol of its own.
//
// A supervisor gathers the node's inputs and renders a plan (package inputs). A reconcile run then takes the host through the
// start-up graph in graph.go. Background tasks, listed in tasks.go, keep the node as planned, and ask for a new plan when its
// inputs change. Each new plan gets a new reconcile run.
package node

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/hostnet"
	"keelson.dev/keelson/pkg/internal/network/vipguard"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote/job"
	"keelson.dev/keelson/pkg/internal/ops/usage"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/security/audit"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// Build is the running binary, and the distribution that it holds.
type Build struct {
	inputs.Build
	// Name, Operations and Checks are for the dashboard.
	Name       string
	Operations []operation.Operation
	Checks     []audit.Check
	// Plan and Job are for commands from other hosts.
	Plan job.Planner
	Job  func() *exec.Cmd
}

// Options says how to run a node.
type Options struct {
	Build Build
	Role  clusterinfo.Role
	// OnTrial is set for a candidate, whose launcher holds the lock and decides whether to commit it.
	OnTrial bool
	// Started is when the start began, which may have been in the process that this one has replaced.
	Started time.Time
	// LoadConfig reads the config: at the start, and at each reload.
	LoadConfig func() (*config.Loaded, error)
	// RunInstalled replaces this process with the installed copy of its binary, which is told whether preflight has just passed.
	// It returns only if that fails.
	RunInstalled func(path string, checked bool) error
	Reload       <-chan os.Signal
	Progress     io.Writer
}

// ErrRestart is how Run asks to be run again, for a restore or a candidate that waits for a start.
var ErrRestart = errors.New("the supervisor is to start again")

// services are what all reconcile runs of one supervisor share.
type services struct {
	build   Build
	onTrial bool
	log     *slog.Logger
	board   health.Board
	status  func(context.Context) health.Status

	children   *supervise.Supervisor
	runtime    *cri.Runtime
	archives   *images.Dropped
	network    *hostnet.Keeper
	guard      *vipguard.Guard
	publishers source.Publishers
	usage      usage.History
	jobs       *job.Host
	// workloads are the pods that a build on trial must keep ready.
	workloads trial.Workloads

	requests requests
	// nodeChanged tells of a new reconcile run, phase or view, and storeChanged of a change in the cluster's store.
	nodeChanged, storeChanged controller.Signal
}

// supervisor runs a node. Only its main loop changes its fields, and takes mu to do so.
type supervisor struct {
	options Options
	layout  layout.Layout
	shared  *services
	report  *reporter
	memory  *trial.Memory
	retries retries

	mu sync.Mutex
	// entering is the wait before the first reconcile run.
	entering *supervise.Graph
	run      *run
	// wanted is the config as it was last loaded. The reconcile run has an earlier one if a change was taken back.
	wanted *config.Loaded
	phase  health.Phase
}

// Run supervises a node until ctx ends, and then leaves it running. A node that learns of its removal
// from the cluster is stopped.
func Run(ctx context.Context, options Options) error {
	report := newReporter(options.Progress, options.Started)
	defer report.close()
	s := &supervisor{options: options, report: report, phase: health.Starting, retries: retries{owed: map[health.Code]cause{}}}
	s.shared = &services{
		build: options.Build, onTrial: options.OnTrial, log: report.log, board: health.Board{OnNew: report.problem},
		status: controlled{s}.Status, publishers: source.NewPublishers(), requests: newRequests(),
	}
	loaded, err := loadAtStart(options.LoadConfig, report.log)
	if err != nil {
		return err
	}
	supervise.Reap()
	syscall.Umask(0o022) // children inherit it, and pods' volumes depend on it

	s.layout = layout.New(loaded.Spec.DataDir)
	if !options.OnTrial {
		held, err := lock(s.layout)
		if err != nil {
			return err
		}
		defer held.Close()
	}
	s.wanted, s.memory = loaded, trial.Open(s.layout.LastGood)
	if good, _ := s.memory.Recall(); good != nil {
		loaded.Succeed(good.Config, false)
	}
	err = s.start(ctx)
	if nodeapi.Refused(err) == health.CodeRemoved && !options.OnTrial {
		return errors.Join(err, nodestate.MarkRemoved(s.layout), teardown.Held(s.layout, report.log).Stop(ctx, true))
	}
	return err
}

// start does all that comes before the first reconcile run, and then serves.
func (s *supervisor) start(ctx context.Context) error {
	l, log := s.layout, s.report.log
	if launcher.Committed(l) == s.options.Build.Info.Build {
		runInstalledCopy(s.options, l, false, log)
	}
	s.report.publishTo(control.EventsAt(l))
	stopControl, err := control.Serve(ctx, l, controlled{s})
	if err != nil {
		return err
	}
	defer stopControl()
	if err := s.carryOutRestore(ctx); err != nil {
		return err
	}
	planned, err := s.enter(ctx)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	} else if err := settleBuild(s.options, planned, log); err != nil {
		return err
	} else if err := s.report.open(l); err != nil {
		return err
	}
	s.report.begin(planned)
	claimForUnit(ctx, l, log)
	closeServices, err := s.shared.open(l, planned.Inputs.Record.NodeName)
	if err != nil {
		return err
	}
	defer closeServices()
	return s.serve(ctx, planned)
}

// open takes hold of the node's children, and connects to the container runtime.
func (v *services) open(l layout.Layout, nodeName string) (closeAll func(), err error) {
	if v.children, err = supervise.Open(l.ChildrenDir, l.LogDir, v.log); err != nil {
		return nil, err
	} else if v.runtime, err = cri.Connect(l.ContainerdSocket); err != nil {
		v.children.Close()
		return nil, err
	}
	closeAll = func() { v.runtime.Close(); v.children.Close() }
	imageStore, err := images.NewStore(v.runtime.Conn())
	if err != nil {
		closeAll()
		return nil, err
	}
	v.archives = &images.Dropped{Store: imageStore, Dir: l.ImagesDir, Record: l.Imported, Bundle: v.build.Payload, Log: v.log}
	v.network = &hostnet.Keeper{Layout: l, Log: v.log, RestartProxy: func(ctx context.Context) error {
		return v.children.Restart(ctx, component.KubeProxy)
	}}
	v.jobs = &job.Host{Layout: l, Plan: v.build.Plan, Command: v.build.Job, Log: v.log}
	v.guard = &vipguard.Guard{Path: l.VIPClaims, Node: nodeName, Log: v.log}
	return closeAll, nil
}

// serve starts the first reconcile run, the node API and the background tasks, and runs the main loop.
func (s *supervisor) serve(ctx context.Context, planned *inputs.Planned) error {
	s.shared.workloads = workloadsBefore(ctx, planned, s.shared)
	if err := s.switchTo(ctx, planned, s.changeTo(ctx, planned)); err != nil {
		return err
	}
	defer func() { s.run.halt(); s.run.clients.close() }()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if planned.Inputs.IsServer() {
		if err := serveNodeAPI(ctx, &background, planned.Inputs.Record, s.current); err != nil {
			return err
		}
	}
	work := newTasks(s.shared, s.current)
	if s.report.toJournal {
		work.journal = logs.NewForwarder(ctx, s.layout, components.Children(), func(name, line string) error { return logs.Send(name, line, nil) })
	}
	loops, err := work.loops(s.run)
	if err != nil {
		return err
	}
	background.Go(func() { work.run(ctx, loops) })
	err = s.mainLoop(ctx)
	if cancel(); err == nil && !s.options.OnTrial {
		background.Wait()
		sayGoodbye(ctx, s.run)
	}
	return err
}

// mainLoop also feeds systemd's watchdog, so that systemd notices when the loop is stuck.
func (s *supervisor) mainLoop(ctx context.Context) error {
	tick := time.NewTicker(tickInterval())
	defer tick.Stop()
	asked := &s.shared.requests
	for ended := (*run)(nil); ; {
		done := s.run.done
		if ended == s.run {
			done = nil
		}
		select {
		case <-ctx.Done():
			s.report.leaving()
			return nil
		case <-done:
			ended = s.run
			if err := s.runEnded(ctx); err != nil {
				return err
			}
		case <-s.options.Reload:
			s.reloadAsAsked(ctx)
		case answer := <-asked.reloads:
			answer <- s.reloadAsAsked(ctx)
		case why := <-asked.plans:
			asked.taken(why)
			s.reload(ctx, why)
		case <-s.retries.due:
			s.retry(ctx)
		case broken := <-asked.broken:
			s.takeBack(ctx, broken.run, broken.why)
		case <-asked.restart:
			return ErrRestart
		case <-asked.removed:
			problem := nodestate.Removal(s.run.in.Record.NodeName)
			s.report.log.Info(problem.Message + "; stopping it")
			return health.Problems{problem}
		case <-tick.C:
			s.report.tick(s.run.graph.Steps(), ended != s.run)
		}
	}
}

// current returns the latest reconcile run, which is nil before the first, and the node's phase.
func (s *supervisor) current() (*run, health.Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.run, s.phase
}

func (s *supervisor) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.shared.nodeChanged.Notify()
}

// switchTo starts a reconcile run. The one before must have ended.
func (s *supervisor) switchTo(ctx context.Context, planned *inputs.Planned, tried change) error {
	before := s.run
	next, err := startRun(ctx, planned, s.shared, before, tried, s.report.stepDone)
	if err != nil {
		return err
	}
	if s.set(func() { s.run = next }); before != nil {
		before.clients.close()
	}
	return nil
}
