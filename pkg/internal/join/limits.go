package join

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	maxRequestSize = 16 << 10
	maxHeaderSize  = 8 << 10
	maxAnswerSize  = 1 << 20
	maxConnections = 4096
	maxDownloads   = 8
	// So that one host cannot take them all.
	maxConnectionsEach, maxDownloadsEach = 256, 4

	// For each address.
	requestsPerSecond, requestBurst = 20, 100
	// A /64 of IPv6 may be one host with any number of addresses, or all the nodes of a cluster. It counts as so many.
	addressesPerNetwork = 25
	sourcesRemembered   = 4096

	answerTimeout   = 4 * time.Second
	requestTimeout  = 5 * time.Second
	downloadTimeout = 30 * time.Minute
)

func limitRate(next http.Handler) http.Handler {
	var mu sync.Mutex
	limiters := lru.New(sourcesRemembered)
	allow := func(addr netip.Addr, bits, shares int) bool {
		network, _ := addr.WithZone("").Prefix(bits)
		mu.Lock()
		defer mu.Unlock()
		known, _ := limiters.Get(network)
		limiter, ok := known.(*rate.Limiter)
		if !ok {
			limiter = rate.NewLimiter(rate.Limit(shares*requestsPerSecond), shares*requestBurst)
			limiters.Add(network, limiter)
		}
		return limiter.Allow()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if from := source(r); allow(from, from.BitLen(), 1) && (from.Is4() || allow(from, 64, addressesPerNetwork)) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, "too-many-requests", fmt.Sprintf("one address may send %d requests a second", requestsPerSecond))
	})
}

// shares hands out a limited number of something, and fewer to any one address.
type shares struct {
	inAll, each int

	mu    sync.Mutex
	taken int
	held  map[netip.Addr]int
}

// take returns nil if there is none to be had.
func (s *shares) take(by netip.Addr) (release func()) {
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
	shares *shares
}

type limitedConn struct {
	net.Conn
	release func()
}

func limitConnections(listener net.Listener) net.Listener {
	return limitedListener{listener, &shares{inAll: maxConnections, each: maxConnectionsEach, held: map[netip.Addr]int{}}}
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		if release := l.shares.take(from.Addr()); release != nil {
			return limitedConn{conn, release}, nil
		}
		conn.Close()
	}
}

func (c limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func limitDownloads(next http.HandlerFunc) http.HandlerFunc {
	slots := &shares{inAll: maxDownloads, each: maxDownloadsEach, held: map[netip.Addr]int{}}
	return func(w http.ResponseWriter, r *http.Request) {
		release := slots.take(source(r))
		if release == nil {
			w.Header().Set("Retry-After", "5")
			refuse(w, http.StatusServiceUnavailable, "busy", fmt.Sprintf("the server sends its file %d times at once, and %d times to one address", maxDownloads, maxDownloadsEach))
			return
		}
		defer release()
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadTimeout))
		next(w, r)
	}
}
