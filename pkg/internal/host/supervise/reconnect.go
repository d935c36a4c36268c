package supervise

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Reconnect is the option for a connection to a child. gRPC's own back-off would notice one that has
// just started up to two minutes late.
func Reconnect() grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: firstProbeInterval, Multiplier: 1.1, MaxDelay: time.Second},
		MinConnectTimeout: 20 * time.Second,
	})
}
