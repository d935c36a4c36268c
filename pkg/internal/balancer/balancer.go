// Package balancer is the local door to the API server for a node's own components.
//
// While the API server is away, it holds new connections instead of refusing them. A refused client
// backs off for seconds at a time; a held one goes on in the instant that the server is ready.
package balancer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	probeInterval = 50 * time.Millisecond
	probeTimeout  = 2 * time.Second
	// DefaultHold stays under the ten seconds in which Kubernetes clients expect a TLS handshake.
	DefaultHold = 9 * time.Second
)

// Balancer forwards TCP connections to one API server.
type Balancer struct {
	// Backend is the server's host and port.
	Backend string
	// TLS verifies the server when it is asked whether it is ready.
	TLS *tls.Config
	// Hold is how long a connection waits for readiness. After that it is tried all the same.
	Hold time.Duration

	probes singleflight.Group
}

// Serve forwards the listener's connections until ctx ends, and then closes them.
func (b *Balancer) Serve(ctx context.Context, listener net.Listener) error {
	var connections sync.WaitGroup
	defer func() {
		connections.Wait()
		_, _, _ = b.probes.Do("", func() (any, error) { return false, nil }) // waits for a series that is under way
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })

	client := &http.Client{Timeout: probeTimeout, Transport: &http.Transport{TLSClientConfig: b.TLS, IdleConnTimeout: time.Second}}
	defer client.CloseIdleConnections()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		connections.Go(func() {
			defer conn.Close()
			b.hold(ctx, func(ctx context.Context) bool { return b.ready(ctx, client) })
			b.forward(ctx, conn)
		})
	}
}

// hold returns when the server is ready or the connection has waited long enough. Connections that wait
// together share one series of probes, and one that joined a series late goes on to the next.
func (b *Balancer) hold(ctx context.Context, ready func(context.Context) bool) {
	patient, cancel := context.WithTimeout(ctx, b.Hold)
	defer cancel()
	for patient.Err() == nil {
		select {
		case series := <-b.probes.DoChan("", func() (any, error) { return b.awaitReady(ctx, ready), nil }):
			if series.Val == true {
				return
			}
		case <-patient.Done():
		}
	}
}

func (b *Balancer) awaitReady(ctx context.Context, ready func(context.Context) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, b.Hold)
	defer cancel()
	for !ready(ctx) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(probeInterval):
		}
	}
	return true
}

func (b *Balancer) ready(ctx context.Context, client *http.Client) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+b.Backend+"/readyz", nil)
	if err != nil {
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	// A server with anonymous requests turned off will never say more than 401.
	return response.StatusCode == http.StatusOK || response.StatusCode == http.StatusUnauthorized
}

func (b *Balancer) forward(ctx context.Context, client net.Conn) {
	server, err := new(net.Dialer).DialContext(ctx, "tcp", b.Backend)
	if err != nil {
		return
	}
	closeBoth := func() { client.Close(); server.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	// TLS carries its own end of stream, so there is no half-closed state to keep.
	var upstream sync.WaitGroup
	upstream.Go(func() { _, _ = io.Copy(server, client); closeBoth() })
	_, _ = io.Copy(client, server)
	closeBoth()
	upstream.Wait()
}
