// Package restartlock lets servers restart their control planes one at a time, and only while the cluster can do without one.
// The lock is an entry of the cluster's store.
package restartlock

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

const (
	readTimeout  = 2 * time.Second
	writeTimeout = 5 * time.Second
)

// Server is a server's access to the lock.
type Server struct {
	Name  string
	Store *store.Store
	// View is what the server remembers of the cluster, for when the store does not answer.
	View func() clusterinfo.View
	// Survey says how etcd's members are, and Serves whether a server's API server works.
	Survey func(context.Context, []clusterinfo.Peer) health.Quorum
	Serves func(context.Context, netip.Addr) bool
	// EtcdCrashes reports whether this server's own etcd keeps exiting.
	EtcdCrashes func() bool
}

// Request is one reason to restart. It remembers how long another server has had the lock.
type Request struct {
	// Board shows a warning with this Code while the wait needs a person. Purpose completes "this server waits to".
	Board   *health.Board
	Code    health.Code
	Purpose string

	holder string
	since  time.Time
}

// Take reports whether the node may restart now, and then it has the lock. A nil server is a node that needs no lock.
// An urgent request goes ahead even if the lock cannot be had.
func (r *Request) Take(ctx context.Context, s *Server, urgent bool) bool {
	if s == nil {
		return true
	}
	view := s.View()
	if len(view.Servers) < 2 {
		return true
	}
	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if contents, err := s.Store.Read(reading); err == nil {
		view = contents.View()
	}
	if view.RestartLock != r.holder {
		r.holder, r.since = view.RestartLock, time.Now()
	}
	now := s.look(ctx, view)
	if _, known := view.Find(view.RestartLock); known && view.RestartLock != s.Name {
		now.holder, now.heldFor = view.RestartLock, time.Since(r.since)
	}
	now.urgent = now.urgent || urgent
	if why := now.waitsFor(); why == "" {
		if holder, err := s.swap(ctx, view.RestartLock, s.Name); err == nil && holder == s.Name || now.urgent {
			r.Withdraw()
			return true
		}
	} else if len(now.unwell) > 0 && now.holder == "" || now.heldFor > time.Minute {
		r.Board.Note(health.Problem{Code: r.Code, Severity: health.Warning, Fix: "bring that server back; or, if it is gone for good, run `keelson node remove` for it"},
			"this server waits to "+r.Purpose, errors.New(why))
	}
	return false
}

// Withdraw ends the request's warning.
func (r *Request) Withdraw() { r.Board.Clear(r.Code) }

// Release frees the lock if this server has it.
func (s *Server) Release(ctx context.Context) error {
	_, err := s.swap(ctx, s.Name, "")
	return err
}

// look says how the cluster would be without this server.
func (s *Server) look(ctx context.Context, view clusterinfo.View) (now situation) {
	quorum, working := s.Survey(ctx, view.Servers), 0
	for _, member := range quorum.Members {
		address, _ := netip.ParseAddr(member.Address)
		switch {
		case member.Role == health.Learner:
		case member.Name == s.Name:
			now.urgent = !member.Healthy && s.EtcdCrashes()
		case member.Healthy && s.Serves(ctx, address):
			working++
		default:
			now.unwell = append(now.unwell, member.Name)
		}
	}
	now.spare = working >= etcd.Majority(quorum.Voters)
	return now
}

// swap changes the lock's holder unless another server has done so first, and returns the holder.
func (s *Server) swap(ctx context.Context, from, to string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	contents, err := s.Store.Update(ctx, func(c *store.Contents) error {
		if c.RestartLock == from {
			c.RestartLock = to
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return contents.RestartLock, nil
}
