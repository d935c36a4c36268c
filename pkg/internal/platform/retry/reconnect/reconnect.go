// Package reconnect sets how soon gRPC dials a local daemon again. It is separate from package retry, so that the small programs that
// import retry do not link gRPC.
package reconnect

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Promptly makes gRPC dial at least once a second. With its default back-off, gRPC would take up to two minutes to notice that a
// daemon has started.
func Promptly() grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.1, MaxDelay: time.Second},
		MinConnectTimeout: 20 * time.Second,
	})
}
