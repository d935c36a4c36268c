package workload

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	streaming "k8s.io/streaming/pkg/httpstream/spdy"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// forwardTimeout gives up on a dead server sooner than the API server would.
const forwardTimeout = 4 * time.Second

// forward connects to the node API through a pod on the host's network, as `kubectl port-forward` would. The connection ends with ctx.
func forward(ctx context.Context, tunnel *url.URL, config *tls.Config) (net.Conn, error) {
	upgrader, err := streaming.NewRoundTripperWithProxy(config, http.ProxyFromEnvironment)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, tunnel.String(), nil)
	if err != nil {
		return nil, err
	}
	type outcome struct {
		session httpstream.Connection
		err     error
	}
	// The upgrader takes no notice of a context once it has connected.
	opened := make(chan outcome, 1)
	go func() {
		session, _, err := spdy.NegotiateStreaming(spdy.NewUpgraderForStreaming(upgrader), &http.Client{Transport: upgrader}, request, portforward.PortForwardProtocolV1Name)
		if err == nil {
			context.AfterFunc(ctx, func() { session.Close() })
		}
		opened <- outcome{session, err}
	}()
	select {
	case <-time.After(forwardTimeout):
		return nil, context.DeadlineExceeded
	case o := <-opened:
		if o.err != nil {
			return nil, o.err
		}
		return connect(o.session)
	}
}

func connect(session httpstream.Connection) (net.Conn, error) {
	stream := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(layout.NodeAPIPort))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(headers)
	}
	// The kubelet waits for both streams. The error stream is not read, since an error also ends the data stream.
	if _, err := stream(corev1.StreamTypeError); err != nil {
		return nil, err
	}
	data, err := stream(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	// TLS needs deadlines, which a pipe has and a stream lacks. Both copies end with the session.
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(data, far); data.Close() }()
	go func() { _, _ = io.Copy(far, data); far.Close() }()
	return near, nil
}
