package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/hostnet"
	"keelson.dev/keelson/pkg/internal/network/vipguard"
	"keelson.dev/keelson/pkg/internal/ops/usage"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// Options says how to run a node.
type Options struct {
	Build Build
	Role  clusterinfo.Role
	// OnTrial is set for a candidate, whose launcher holds the lock and decides whether to commit it.
	OnTrial bool
	// LoadConfig reads the config: at the start, and at each reload.
	LoadConfig func() (*config.Loaded, error)
	Reload     <-chan os.Signal
	Progress   io.Writer
}

// ErrRestart is how Run asks to be run again, for an order or a candidate that waits for a start.
var ErrRestart = errors.New("the supervisor is to start again")

// services outlive a pass.
type services struct {
	children *supervise.Supervisor
	runtime  *cri.Runtime
	archives *images.Dropped
	network  *hostnet.Keeper
	guard    *vipguard.Guard
	onTrial  bool
	logf     func(format string, args ...any)
	note     func(problem health.Problem, what string, err error)
	look     func(context.Context) health.Status
	// settingsChanged and committing ask the main loop to plan again, and broken to take a change back.
	settingsChanged, committing chan struct{}
	broken                      chan failure
	publishers                  source.Publishers
	usage                       usage.History
	remap                       sync.Once
}

// supervisor runs a node.
type supervisor struct {
	Options
	services
	report *reporter
	// journal is nil unless the supervisor's own output goes there.
	journal *logs.Forwarder

	// Chores tell the main loop through these.
	hostChanged, removed, renewing, restarting chan struct{}
	// reloads carries the requests of `keelson reload`, each with the way to answer it.
	reloads chan chan<- Reloaded
	retries retries
	memory  *trial.Memory
	// defragmenting keeps the server's turn.
	defragmenting atomic.Bool

	mu sync.Mutex
	// entering is the wait before the first pass.
	entering *supervise.Graph
	pass     *pass
	// wanted is the config as it was last loaded. The pass has another if that was taken back.
	wanted *config.Loaded
	phase  health.Phase
	// standing holds, by code, the problems that last until the same thing next succeeds.
	standing map[string]health.Problem
}

// Run supervises a node until ctx ends, and then leaves it running. A node that learns of its removal
// from the cluster is stopped.
func Run(ctx context.Context, options Options) error {
	s := &supervisor{
		Options: options, report: newReporter(options.Progress), phase: health.Starting, standing: map[string]health.Problem{},
		hostChanged: make(chan struct{}, 1), removed: make(chan struct{}, 1), renewing: make(chan struct{}, 1), restarting: make(chan struct{}, 1),
		reloads: make(chan chan<- Reloaded), retries: retries{owed: map[string]cause{}},
	}
	s.services = services{
		onTrial: options.OnTrial, logf: s.report.logf, note: s.note, look: s.status, publishers: source.NewPublishers(),
		settingsChanged: make(chan struct{}, 1), committing: make(chan struct{}, 1), broken: make(chan failure),
	}
	loaded, err := s.loadAtStart()
	if err != nil {
		return err
	}
	supervise.Reap()
	syscall.Umask(0o022) // children inherit it, and pods' volumes depend on it

	l := layout.New(loaded.Spec.DataDir)
	if !options.OnTrial {
		held, err := lock(l)
		if err != nil {
			return err
		}
		defer held.Close()
	}
	defer s.report.close()
	s.wanted, s.memory = loaded, trial.Open(l.LastGood)
	if good, _ := s.memory.Recall(); good != nil {
		loaded.Succeed(good.Config, false)
	}
	if err = s.carryOut(ctx, l, loaded); err == nil {
		err = s.run(ctx, l)
	}
	if nodeapi.Refused(err) == store.CodeRemoved && !options.OnTrial {
		return errors.Join(err, nodestate.MarkRemoved(l), teardown.Held(l, s.report.logf).Stop(ctx, true))
	}
	return err
}

func (s *supervisor) run(ctx context.Context, l layout.Layout) error {
	control, err := listenControl(ctx, l)
	if err != nil {
		return err
	}
	var answering sync.WaitGroup
	defer answering.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answering.Go(func() { s.serveControl(ctx, control) })

	node, err := s.enter(ctx)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	if err := s.handOver(node); err != nil {
		return err
	}
	if err := s.report.open(l); err != nil {
		return err
	}
	s.report.begin(node)
	if s.report.toJournal {
		s.journal = logs.NewForwarder(ctx, l, render.Children(), func(component, line string) error { return logs.Send(component, line, nil) })
		defer s.journal.Close()
	}
	s.claimForUnit(ctx, l)
	if s.children, err = supervise.Open(l.ChildrenDir, l.LogDir, s.report.logf); err != nil {
		return err
	}
	defer s.children.Close()
	if s.runtime, err = cri.Connect(l.ContainerdSocket); err != nil {
		return err
	}
	defer s.runtime.Close()
	store, err := images.NewStore(s.runtime.Conn())
	if err != nil {
		return err
	}
	s.archives = &images.Dropped{Store: store, Dir: l.ImagesDir, Record: l.Imported, Bundle: s.Build.Payload, Logf: s.report.logf}
	s.network = &hostnet.Keeper{Layout: l, Logf: s.report.logf, RestartProxy: func(ctx context.Context) error {
		return s.children.Restart(ctx, component.KubeProxy)
	}}
	s.guard = &vipguard.Guard{Path: l.VIPClaims, Node: node.record.NodeName, Logf: s.report.logf}
	return s.serve(ctx, node)
}

func (s *supervisor) serve(ctx context.Context, node *prepared) error {
	if err := s.switchTo(ctx, node, s.changeTo(ctx, node)); err != nil {
		return err
	}
	defer func() { s.pass.halt(); s.pass.clients.close() }()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if node.isServer() {
		addresses := []string{fmt.Sprintf(":%d", layout.NodeAPIPort)}
		if node.record.Bound {
			// Cluster API's providers come by a port-forward, which ends at the loopback address.
			addresses = []string{netip.AddrPortFrom(node.record.Address, layout.NodeAPIPort).String(), layout.Local(layout.NodeAPIPort)}
		}
		for _, address := range addresses {
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
			if err != nil {
				return fmt.Errorf("open the node API: %w", err)
			}
			background.Go(func() { s.serveNodeAPI(ctx, listener, node.Layout) })
		}
	}
	for _, chore := range s.chores() {
		background.Go(func() { s.repeat(ctx, chore) })
	}

	// The watchdog is fed from this loop, so that it bites when the loop is stuck.
	tick := time.NewTicker(s.report.tickInterval())
	defer tick.Stop()
	for ended := (*pass)(nil); ; {
		done := s.pass.done
		if ended == s.pass {
			done = nil
		}
		select {
		case <-ctx.Done():
			s.report.leaving()
			return nil
		case <-done:
			ended = s.pass
			if err := s.passEnded(ctx); err != nil {
				return err
			}
		case <-s.Reload:
			s.reloadAsAsked(ctx)
		case answer := <-s.reloads:
			answer <- s.reloadAsAsked(ctx)
		case <-s.hostChanged:
			s.reload(ctx, cause{code: "host-change-failed", doing: "following a change of the host's address or DNS servers"})
		case <-s.settingsChanged:
			s.reload(ctx, cause{code: "settings-change-failed", doing: "following a change of the cluster's settings"})
		case <-s.renewing:
			s.reload(ctx, cause{code: "renewal-failed", doing: "renewing the node's certificates"})
		case <-s.committing:
			s.reload(ctx, cause{code: "commit-failed", doing: "going on with the upgrade's commit"})
		case <-s.retries.due:
			s.retry(ctx)
		case broken := <-s.broken:
			s.takeBack(ctx, broken.pass, broken.why)
		case <-s.restarting:
			return ErrRestart
		case <-s.removed:
			problem := nodestate.Removal(node.record.NodeName)
			s.report.logf("%s; stopping it", problem.Message)
			return health.Problems{problem}
		case <-tick.C:
			s.report.tick(s.pass.graph.Steps(), ended != s.pass)
		}
	}
}

func (s *supervisor) current() (*pass, health.Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pass, s.phase
}

func (s *supervisor) setPhase(phase health.Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.phase = phase
}

func (s *supervisor) setWanted(loaded *config.Loaded) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = loaded
}

// switchTo starts a pass. The one before must have ended.
func (s *supervisor) switchTo(ctx context.Context, node *prepared, tried change) error {
	next, err := startPass(ctx, node, &s.services, s.pass, tried, s.report.stepDone)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pass != nil {
		s.pass.clients.close()
	}
	s.pass = next
	return nil
}
