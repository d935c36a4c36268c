package nodeapi

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
)

const (
	maxHeaderSize  = 8 << 10
	maxAnswerSize  = 1 << 20
	maxConnections = 4096
	// One host must not be able to take all connections.
	maxConnectionsEach = 256

	// The rate limit applies to each client address.
	requestsPerSecond, requestBurst = 20, 100

	answerTimeout  = 4 * time.Second
	requestTimeout = 5 * time.Second
)

func limitRate(next http.Handler) http.Handler {
	return ratelimit.Requests(requestsPerSecond, requestBurst, next, func(w http.ResponseWriter, _ *http.Request) {
		jsonroute.Refuse(w, http.StatusTooManyRequests, health.CodeTooManyRequests, fmt.Sprintf("one address may send %d requests a second", requestsPerSecond))
	})
}

func limitConnections(listener net.Listener) net.Listener {
	return ratelimit.NewShares(maxConnections, maxConnectionsEach).Listener(listener)
}
