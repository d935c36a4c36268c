// Package ratelimit limits how much of a server one client address can use: requests, connections, or any other counted resource.
package ratelimit

import (
	"net"
	"net/http"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	// AddressesPerNetwork is how many addresses' worth of requests an IPv6 /64 may make. A /64 may be one host with any number of
	// addresses, or all the nodes of a cluster.
	AddressesPerNetwork = 25
	sourcesRemembered   = 4096
)

// Source is the address that a request has come from.
func Source(r *http.Request) netip.Addr {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return from.Addr().Unmap()
}

// Requests rate-limits requests by client address. It passes a request within the limit to next, and any other request to refuse.
func Requests(perSecond, burst int, next http.Handler, refuse http.HandlerFunc) http.Handler {
	var mu sync.Mutex
	limiters := lru.New(sourcesRemembered)
	allow := func(addr netip.Addr, bits, shares int) bool {
		network, _ := addr.WithZone("").Prefix(bits)
		mu.Lock()
		defer mu.Unlock()
		known, _ := limiters.Get(network)
		limiter, ok := known.(*rate.Limiter)
		if !ok {
			limiter = rate.NewLimiter(rate.Limit(shares*perSecond), shares*burst)
			limiters.Add(network, limiter)
		}
		return limiter.Allow()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if from := Source(r); allow(from, from.BitLen(), 1) && (from.Is4() || allow(from, 64, AddressesPerNetwork)) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		refuse(w, r)
	})
}

// Shares limits the use of a resource, both in total and per client address.
type Shares struct {
	inAll, each int

	mu    sync.Mutex
	taken int
	held  map[netip.Addr]int
}

// NewShares allows inAll shares in total, and each shares per address.
func NewShares(inAll, each int) *Shares {
	return &Shares{inAll: inAll, each: each, held: map[netip.Addr]int{}}
}

// Take takes a share for an address, and returns the function that releases the share. It returns nil if a limit is reached.
func (s *Shares) Take(by netip.Addr) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken >= s.inAll || s.held[by] >= s.each {
		return nil
	}
	s.taken++
	s.held[by]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.taken--
		if s.held[by]--; s.held[by] == 0 {
			delete(s.held, by)
		}
	})
}

// limitedListener closes each new connection that exceeds a limit.
type limitedListener struct {
	net.Listener
	shares *Shares
}

type limitedConn struct {
	net.Conn
	release func()
}

// Listener returns a listener that takes a share for each connection.
func (s *Shares) Listener(listener net.Listener) net.Listener { return limitedListener{listener, s} }

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		if release := l.shares.Take(from.Addr()); release != nil {
			return limitedConn{conn, release}, nil
		}
		conn.Close()
	}
}

func (c limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
