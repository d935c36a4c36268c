// Package ratelimit limits what any one address can take of a server: requests, connections, and whatever else is counted.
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
	// AddressesPerNetwork is what a /64 of IPv6 counts as. It may be one host with any number of addresses, or all the nodes of a cluster.
	AddressesPerNetwork = 25
	sourcesRemembered   = 4096
)

// Source is the address that a request has come from.
func Source(r *http.Request) netip.Addr {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return from.Addr().Unmap()
}

// Requests passes on so many a second from each address, and gives the others to refuse.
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

// Shares hands out a limited number of something, and fewer to any one address.
type Shares struct {
	inAll, each int

	mu    sync.Mutex
	taken int
	held  map[netip.Addr]int
}

// NewShares has so many in all, and so many for each address.
func NewShares(inAll, each int) *Shares {
	return &Shares{inAll: inAll, each: each, held: map[netip.Addr]int{}}
}

// Take returns nil if there is none to be had.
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

// limitedListener closes a connection that is one too many.
type limitedListener struct {
	net.Listener
	shares *Shares
}

type limitedConn struct {
	net.Conn
	release func()
}

// Listener takes a share for each connection.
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
