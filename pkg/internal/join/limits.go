package join

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"keelson.dev/keelson/pkg/internal/ration"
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

	answerTimeout   = 4 * time.Second
	requestTimeout  = 5 * time.Second
	downloadTimeout = 30 * time.Minute
)

func limitRate(next http.Handler) http.Handler {
	return ration.Requests(requestsPerSecond, requestBurst, next, func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusTooManyRequests, "too-many-requests", fmt.Sprintf("one address may send %d requests a second", requestsPerSecond))
	})
}

func limitConnections(listener net.Listener) net.Listener {
	return ration.NewShares(maxConnections, maxConnectionsEach).Listener(listener)
}

func limitDownloads(next http.HandlerFunc) http.HandlerFunc {
	slots := ration.NewShares(maxDownloads, maxDownloadsEach)
	return func(w http.ResponseWriter, r *http.Request) {
		release := slots.Take(ration.Source(r))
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
