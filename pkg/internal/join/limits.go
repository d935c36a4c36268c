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
