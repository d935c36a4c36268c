package apiproxy

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/model/backendlist"
)

type readiness int

const (
	undecided readiness = iota // new: not preferred, and its connections are not closed
	ready
	down
)

// backend is one API server. The pool's lock guards accepts, readiness and links.
type backend struct {
	address string
	listed  context.Context // ends when the backend leaves the list
	unlist  context.CancelFunc
	doubt   chan struct{} // asks the backend's watcher to dial again now

	accepts   bool
	readiness readiness
	links     map[*link]struct{}
}

func (s *backend) recheck() {
	select {
	case s.doubt <- struct{}{}:
	default:
	}
}

// link is a client's connection to a backend. It is counted before the dial, so that a burst of clients is spread over the backends.
type link struct {
	backend *backend
	cut     context.CancelFunc
}

// pool holds the backends' state. It decides which backend gets a new connection, and which backends lose their connections.
type pool struct {
	log     *slog.Logger
	flipped chan struct{} // signals that reachable has changed

	mu        sync.Mutex
	backends  map[string]*backend
	prefer    string
	reachable bool      // some backend accepts TCP
	since     time.Time // when reachable or the list last changed
}

func newPool(logger *slog.Logger) *pool {
	return &pool{log: logger, flipped: make(chan struct{}, 1), backends: map[string]*backend{}}
}

// update makes the pool match the list, and returns the new backends, which need a watcher.
func (p *pool) update(list backendlist.List) (added []*backend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	addresses := addressesOf(list)
	for address, s := range p.backends {
		if !slices.Contains(addresses, address) {
			delete(p.backends, address)
			s.unlist()
			p.log.Info(fmt.Sprintf("%s left the list; connections closed: %d", address, s.cutLinks()))
		}
	}
	for _, address := range addresses {
		if p.backends[address] == nil {
			s := &backend{address: address, doubt: make(chan struct{}, 1), links: map[*link]struct{}{}}
			s.listed, s.unlist = context.WithCancel(context.Background())
			p.backends[address], p.since = s, time.Now()
			added = append(added, s)
			p.log.Info(fmt.Sprintf("%s joined the list", address))
		}
	}
	if list.Prefer != p.prefer && list.Prefer != "" {
		p.log.Info(fmt.Sprintf("%s is preferred", list.Prefer))
	}
	p.prefer = list.Prefer
	p.settle()
	return added
}

func (s *backend) cutLinks() int {
	count := len(s.links)
	for l := range s.links {
		l.cut()
	}
	clear(s.links)
	return count
}

// setAccepts records the result of a dial. A backend that cannot be dialled is also marked down.
func (p *pool) setAccepts(s *backend, fault error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case fault == nil && !s.accepts:
		// Reset readiness: the old value describes the previous process, and the new process's first failure should be logged.
		s.accepts, s.readiness = true, undecided
		p.log.Info(fmt.Sprintf("%s accepts connections", s.address))
	case fault != nil && (s.accepts || s.readiness != down):
		s.accepts, s.readiness = false, down
		p.log.Info(fmt.Sprintf("%s is down", s.address), "error", fault)
	}
	p.settle()
}

// setReady records the result of a readiness probe of a backend that accepts connections.
func (p *pool) setReady(s *backend, fault error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case fault == nil && s.readiness != ready:
		s.readiness = ready
		p.log.Info(fmt.Sprintf("%s is ready", s.address))
	case fault != nil && s.readiness != down:
		s.readiness = down
		p.log.Info(fmt.Sprintf("%s is down", s.address), "error", fault)
	}
	p.settle()
}

// settle runs after every change of state. It closes the connections to backends that are down, and updates reachable.
func (p *pool) settle() {
	reachable, anyReady := false, p.anyReady()
	for _, s := range p.backends {
		reachable = reachable || s.accepts
		// Close connections only if another backend is ready. Otherwise closing would just cost clients their watches.
		if anyReady && s.readiness == down && len(s.links) > 0 {
			p.log.Info(fmt.Sprintf("%s is down and another backend is ready; connections closed: %d", s.address, s.cutLinks()))
		}
	}
	if reachable == p.reachable {
		return
	}
	p.reachable, p.since = reachable, time.Now()
	select {
	case p.flipped <- struct{}{}:
	default:
	}
	if !reachable {
		for _, s := range p.backends {
			s.recheck() // its watcher may be in a long pause
		}
	}
}

func (p *pool) anyReady() bool {
	for _, s := range p.backends {
		if s.readiness == ready {
			return true
		}
	}
	return false
}

// awaitReachable waits until some backend accepts TCP, or until none does. It returns false if ctx ends first.
func (p *pool) awaitReachable(ctx context.Context, want bool) bool {
	for ctx.Err() == nil {
		p.mu.Lock()
		reachable := p.reachable
		p.mu.Unlock()
		if reachable == want {
			return true
		}
		select {
		case <-ctx.Done():
		case <-p.flipped:
		}
	}
	return false
}

// urgent reports whether to dial a backend often. That is so while clients are being refused, if the backend is on this host or the
// outage began less than young ago.
func (p *pool) urgent(s *backend, young time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	host, _, _ := net.SplitHostPort(s.address)
	ip, _ := netip.ParseAddr(host)
	return !p.reachable && (s.address == p.prefer || ip.IsLoopback() || time.Since(p.since) < young)
}

// choose assigns a client to the best backend that it has not tried, and reports whether another candidate remains. It returns nil if
// there is no candidate. The pool calls cut when the client should leave the backend.
func (p *pool) choose(tried []*backend, cut context.CancelFunc) (l *link, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var candidates []*backend
	anyReady := p.anyReady()
	for _, s := range p.backends {
		// If no backend is ready, use any that accepts connections. A starting API server holds a connection until it serves, which is
		// faster than any client's retries.
		if (s.readiness == ready || !anyReady && s.accepts) && !slices.Contains(tried, s) {
			candidates = append(candidates, s)
		}
	}
	if len(candidates) == 0 {
		return nil, false
	}
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	best := p.backends[p.prefer]
	if !slices.Contains(candidates, best) {
		best = slices.MinFunc(candidates, func(a, b *backend) int { return len(a.links) - len(b.links) })
	}
	l = &link{backend: best, cut: cut}
	best.links[l] = struct{}{}
	return l, len(candidates) > 1
}

func (p *pool) release(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(l.backend.links, l)
}
