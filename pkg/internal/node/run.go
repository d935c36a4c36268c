package node

import (
	"context"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/cri"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/image"
	"keelson.dev/keelson/pkg/internal/launcher"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/network"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/supervise"
)

// Options says how to run a server.
type Options struct {
	Build Build
	// OnTrial is set for a candidate, whose launcher holds the lock and decides whether to commit it.
	OnTrial bool
	// LoadConfig reads the config: at the start, and at each reload.
	LoadConfig func() (*config.Loaded, error)
	Reload     <-chan os.Signal
	Progress   io.Writer
}

// services outlive a pass.
type services struct {
	children *supervise.Supervisor
	runtime  *cri.Runtime
	archives *image.Dropped
	network  *network.Keeper
	onTrial  bool
}

// server is the supervisor of a running node.
type server struct {
	Options
	services
	report *reporter

	mu    sync.Mutex
	pass  *pass
	phase health.Phase
	// standing holds, by code, the problems that last until the same thing next succeeds.
	standing map[string]health.Problem
}

// Run supervises a server until ctx ends, and then leaves it running.
func Run(ctx context.Context, options Options) error {
	s := &server{Options: options, report: newReporter(options.Progress), phase: health.Starting, standing: map[string]health.Problem{}}
	s.onTrial = options.OnTrial
	loaded, err := options.LoadConfig()
	if err != nil {
		return err
	}
	syscall.Umask(0o022) // children inherit it, and pods' volumes depend on it

	l := layout.New(loaded.Spec.DataDir)
	if !options.OnTrial {
		held, err := lock(l)
		if err != nil {
			return err
		}
		defer held.Close()
	}
	node, err := prepare(ctx, options.Build, loaded)
	if err != nil {
		return err
	}
	if !options.OnTrial && node.record.Created && launcher.CanFallBack(l, options.Build.Info.Build) {
		if err := launcher.Stage(l, options.Build.Payload); err != nil {
			return err
		}
		return &StagedError{l}
	}
	log, err := supervise.OpenLog(l.LogDir, OwnLog)
	if err != nil {
		return err
	}
	defer log.Close()
	s.report.begin(log, node)

	if s.children, err = supervise.Open(l.ChildrenDir, l.LogDir, s.report.logf); err != nil {
		return err
	}
	defer s.children.Close()
	if s.runtime, err = cri.Connect(l.ContainerdSocket); err != nil {
		return err
	}
	defer s.runtime.Close()
	store, err := image.NewStore(s.runtime.Conn())
	if err != nil {
		return err
	}
	s.archives = &image.Dropped{Store: store, Dir: l.ImagesDir, Logf: s.report.logf}
	s.network = &network.Keeper{Layout: l, Logf: s.report.logf, RestartProxy: func(ctx context.Context) error {
		return s.children.Restart(ctx, render.KubeProxy)
	}}
	return s.serve(ctx, node)
}

func (s *server) serve(ctx context.Context, node *prepared) error {
	control, err := listenControl(ctx, node.Layout)
	if err != nil {
		return err
	}
	defer control.Close()
	if err := s.switchTo(ctx, node); err != nil {
		return err
	}
	defer func() { s.pass.halt(); s.pass.clients.close() }()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hostChanged := make(chan struct{}, 1)
	background.Go(func() { s.serveControl(ctx, control) })
	for _, chore := range s.chores(hostChanged) {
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
			s.reload(ctx, "reload-failed", "reloading the config", s.LoadConfig)
		case <-hostChanged:
			s.reload(ctx, "host-change-failed", "following a change of the host's address or DNS servers",
				func() (*config.Loaded, error) { return s.pass.Config, nil })
		case <-tick.C:
			s.report.tick(s.pass.graph.Steps(), ended != s.pass)
		}
	}
}

func (s *server) current() (*pass, health.Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pass, s.phase
}

func (s *server) setPhase(phase health.Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.phase = phase
}

// switchTo starts a pass. The one before must have ended.
func (s *server) switchTo(ctx context.Context, node *prepared) error {
	next, err := startPass(ctx, node, &s.services, s.report.stepDone)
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

// passEnded returns an error only if the node has never been up. Later, staying is of more use than exiting.
func (s *server) passEnded(ctx context.Context) error {
	p, phase := s.current()
	switch {
	case ctx.Err() != nil:
		return nil
	case p.err != nil && phase == health.Starting:
		return p.err
	case s.onTrial:
		// The node is still starting, until the launcher has committed this build and become it.
		s.report.ready()
		return nil
	}
	s.note(health.Problem{Code: "apply-failed", Severity: health.Error, Fix: "remove the cause, and send the supervisor SIGHUP"},
		"the node is not as planned", p.err)
	s.setPhase(health.Running)
	if phase == health.Starting {
		s.report.up(p)
	} else {
		s.report.reloaded(p)
	}
	return nil
}
