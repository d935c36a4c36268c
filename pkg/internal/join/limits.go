package join

import (
	"fmt"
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

	// For each address, or each /64 of IPv6.
	requestsPerSecond, requestBurst = 20, 100
	sourcesRemembered               = 4096

	answerTimeout   = 4 * time.Second
	requestTimeout  = 5 * time.Second
	downloadTimeout = 30 * time.Minute
)

func limitRate(next http.Handler) http.Handler {
	var mu sync.Mutex
	limiters := lru.New(sourcesRemembered)
	allow := func(addr netip.Addr) bool {
		network, _ := addr.WithZone("").Prefix(min(addr.BitLen(), 64))
		mu.Lock()
		defer mu.Unlock()
		known, _ := limiters.Get(network)
		limiter, ok := known.(*rate.Limiter)
		if !ok {
			limiter = rate.NewLimiter(requestsPerSecond, requestBurst)
			limiters.Add(network, limiter)
		}
		return limiter.Allow()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if allow(source(r)) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, "too-many-requests", fmt.Sprintf("one address may send %d requests a second", requestsPerSecond))
	})
}

func limitDownloads(next http.HandlerFunc) http.HandlerFunc {
	slots := make(chan struct{}, maxDownloads)
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadTimeout))
			next(w, r)
		default:
			w.Header().Set("Retry-After", "5")
			refuse(w, http.StatusServiceUnavailable, "busy", fmt.Sprintf("the server sends its file to %d hosts at a time", maxDownloads))
		}
	}
}
