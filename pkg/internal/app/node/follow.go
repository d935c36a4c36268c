package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/apply"
)

// The chores by which a node follows its cluster, and a server looks after it.

// follow learns of servers, settings and tombstones, and of the node's own removal.
func (s *supervisor) follow() func(context.Context, *pass) error {
	var (
		// signalled is the change that was last reported. If it cannot be followed, the main loop tries again.
		signalled string
		turn      = turns{code: "settings-waiting", what: "follow a change of the cluster's settings"}
	)
	return func(ctx context.Context, p *pass) error {
		view, err := p.fetchView(ctx)
		switch {
		case nodeapi.Refused(err) == store.CodeRemoved:
			signal(s.removed)
			return nil
		case errors.Is(err, errNotYet):
			return nil
		case err != nil:
			return err
		}
		if err := p.remember(view); err != nil {
			return err
		} else if order, _, _ := backup.LoadOrder(p.Layout); order.Task == backup.RestartAll {
			signal(s.restarting)
			return nil
		}
		// Before this server's turn ends, so that the next one knows.
		if err := p.reportHalt(ctx, view); err != nil {
			return err
		}
		change := fmt.Sprint(view.Settings, view.Secrets, view.Halt.Server, view.Unconfirmed)
		if p.plannedFor(view) {
			signalled = ""
			turn.done(p)
		} else if change != signalled {
			// Only new settings restart etcd or the API server.
			if maps.Equal(p.settings, p.settingsIn(view, p.record.Role, p.record.NodeName)) && len(p.shared) >= len(view.Secrets) || turn.take(ctx, p, false) {
				signalled = change
				signal(s.settingsChanged)
			}
			return nil
		}
		if _, phase := s.current(); view.Turn == p.record.NodeName && phase == health.Running && p.isDone(trialStep) && p.plannedFor(view) && !p.renewalDue() && !s.defragmenting.Load() {
			_, _ = passTurn(ctx, p, view.Turn, "") // or at the next look
		}
		return nil
	}
}

var errNotYet = errors.New("there is nobody to ask yet")

func (p *pass) fetchView(ctx context.Context) (clusterinfo.View, error) {
	if !p.isServer() {
		return p.clients.nodeAPI.FollowAnywhere(ctx, p.record.Addresses(), nodestate.LoadView(p.Layout))
	}
	reading, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	contents, err := p.clients.roster.Registry.Read(reading)
	if err == nil && contents.Epoch < p.record.Epoch {
		return clusterinfo.View{}, errNotYet // it is still the snapshot's, with the servers of that time
	} else if err == nil {
		if _, err = contents.Identify(p.key.ID); err == nil {
			return contents.View(), nil
		}
	}
	// A server's own etcd says nothing once it is removed. Its other failures show as etcd's.
	view, err := p.clients.nodeAPI.Follow(ctx, nil)
	if errors.Is(err, nodeapi.ErrUnavailable) {
		err = errNotYet
	}
	return view, err
}

// remember stores a view, and writes the files that follow it.
func (p *pass) remember(view clusterinfo.View) error {
	p.recordMu.Lock()
	defer p.recordMu.Unlock()
	input := p.input
	input.View = view
	files, err := input.FilesOfView()
	if err != nil {
		return err
	}
	if err := p.leaveDeadEnd(view); err != nil {
		return err
	}
	errs := []error{nodestate.SaveView(p.Layout, view)}
	if len(view.Servers) > 1 {
		errs = append(errs, nodestate.NoteSnapshot(p.Layout)) // another server may save one
	}
	for _, file := range files {
		errs = append(errs, apply.WriteFile(file))
	}
	return errors.Join(errs...)
}

// cluster is what the node API answers from, or nil until the server has its own place.
func (s *supervisor) cluster() *nodeapi.Cluster {
	p, _ := s.current()
	if !p.reached(membershipStep) {
		return nil
	}
	return &nodeapi.Cluster{
		Registry: p.clients.roster.Registry, Etcd: p.clients.roster.Etcd, Secrets: p.input.Secrets,
		Fixed: p.record.Fixed, Kubernetes: p.input.Base().Kubernetes, Epoch: p.record.Epoch, Logf: s.report.logf,
	}
}

func (s *supervisor) administered() *adminapi.Cluster {
	p, _ := s.current()
	if !p.reached(membershipStep) {
		return nil
	}
	return &adminapi.Cluster{Fixed: p.record.Fixed, CA: p.input.Secrets.CA(), RecoveryKey: p.input.Secrets.RecoveryKey, Roster: p.clients.roster, Logf: s.report.logf}
}

func (s *supervisor) serveNodeAPI(ctx context.Context, listener net.Listener, l layout.Layout) {
	(&nodeapi.Server{
		Cluster: s.cluster, More: map[string]http.Handler{adminapi.Routes: adminapi.Handler(s.administered)},
		Standing: func() (clusterinfo.Standing, *pki.Secrets) {
			p, _ := s.current()
			return p.ownStanding(), p.input.Secrets
		},
		Executable: func() string { p, _ := s.current(); return launcher.Path(l, p.input.Base().Build) },
		Build:      func(id string) string { return launcher.Path(l, id) },
		Certificate: func() (*tls.Certificate, error) {
			p, _ := s.current()
			return p.input.Secrets.ServingCertificate(p.input.NodeAPI(), p.key, time.Now())
		},
	}).Serve(ctx, listener)
}

// asLeader runs a chore on one server at a time: the one whose member leads etcd.
func asLeader(run func(context.Context, *pass) error) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if _, leads, _ := p.clients.roster.Etcd.Self(ctx); !leads {
			return nil
		}
		return run(ctx, p)
	}
}

// tidy evicts a stalled learner, finishes removals that were cut short, and forgets what has expired.
func (s *supervisor) tidy() func(context.Context, *pass) error {
	const abandonedAfter = 30 * time.Second
	var evictor nodeapi.Evictor
	return func(ctx context.Context, p *pass) error {
		c := s.cluster()
		if c == nil {
			return nil
		}
		contents, err := c.Registry.Read(ctx)
		if err != nil {
			return err
		}
		errs := []error{evictor.Look(ctx, c, time.Now())}
		for _, tombstone := range contents.Tombstones {
			if !tombstone.Finished && time.Since(tombstone.Removed).Abs() > abandonedAfter {
				errs = append(errs, p.clients.roster.Finish(ctx, tombstone.Node))
			}
		}
		if trial := (store.Contents{Tokens: maps.Clone(contents.Tokens), Tombstones: maps.Clone(contents.Tombstones)}); trial.Sweep(time.Now()) {
			_, err = c.Registry.Update(ctx, func(c *store.Contents) error { c.Sweep(time.Now()); return nil })
		}
		return errors.Join(append(errs, err)...)
	}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
