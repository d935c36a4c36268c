// Package reconnect sets how soon gRPC dials a local daemon again. It is apart from package retry, which small programs import.
package reconnect

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Promptly dials at least once a second. gRPC's own back-off would notice a daemon that has just started up to two minutes late.
func Promptly() grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.1, MaxDelay: time.Second},
		MinConnectTimeout: 20 * time.Second,
	})
}
