package apiproxy

import (
	"context"
	"io"
	"net"
	"sync"
)

// forward serves one client, from the first backend that takes its connection.
func (b *balancer) forward(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	var tried []*backend
	for ctx.Err() == nil {
		failed, served := b.attempt(ctx, client, tried)
		if served {
			return
		}
		if failed == nil {
			break
		}
		failed.recheck()
		tried = append(tried, failed)
	}
	reset(client)
}

// attempt serves the client from a backend that it has not tried. On failure it returns that backend, or nil if no backend was left.
func (b *balancer) attempt(ctx context.Context, client *net.TCPConn, tried []*backend) (failed *backend, served bool) {
	ctx, cut := context.WithCancel(ctx)
	defer cut()
	l, more := b.pool.choose(tried, cut)
	if l == nil {
		return nil, false
	}
	defer b.pool.release(l)

	dialer := net.Dialer{Timeout: b.pace.lastDial, KeepAlive: b.pace.keepAlive}
	if more {
		dialer.Timeout = b.pace.dial
	}
	server, err := dialer.DialContext(ctx, "tcp", l.backend.address)
	if err != nil {
		return l.backend, false
	}
	defer server.Close()
	join(ctx, client, server.(*net.TCPConn))
	return nil, true
}

// join copies in both directions until both have ended, either has failed, or ctx ends.
func join(ctx context.Context, a, b *net.TCPConn) {
	defer context.AfterFunc(ctx, func() { reset(a); reset(b) })()
	pass := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
			to.Close()
			from.Close()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { pass(a, b) })
	pass(b, a)
	back.Wait()
}

// reset closes a connection at once, with a TCP reset. An orderly close would queue behind data that a dead peer never reads.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // fails only if it is closed already
	conn.Close()
}
