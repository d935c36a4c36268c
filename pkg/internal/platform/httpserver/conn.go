package httpserver

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// This file has HTTP on a connection that exists already.

func cleartextHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

func pings() *http.HTTP2Config {
	return &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second}
}

// ServeConn serves one connection until it is closed or ctx ends.
func ServeConn(ctx context.Context, conn net.Conn, handler http.Handler, o Options) {
	watched := watch(conn)
	defer watched.Close()
	_ = Serve(ctx, &single{watched, make(chan struct{})}, handler, o) // it fails when the connection has ended
}

// Multiplex returns the client of a Multiplexed server at the other end of a connection. closed tells when the connection has ended.
func Multiplex(ctx context.Context, conn net.Conn) (client *http.ClientConn, closed <-chan struct{}, err error) {
	watched := watch(conn)
	transport := &http.Transport{
		Protocols: cleartextHTTP2(), HTTP2: pings(), DialContext: func(context.Context, string, string) (net.Conn, error) { return watched, nil },
	}
	client, err = transport.NewClientConn(ctx, "http", "peer:80")
	return client, watched.closed, err
}

// watched is a connection that tells when it is closed.
type watched struct {
	net.Conn
	closed chan struct{}
	once   sync.Once
}

func watch(conn net.Conn) *watched { return &watched{Conn: conn, closed: make(chan struct{})} }

func (w *watched) Close() error {
	defer w.once.Do(func() { close(w.closed) })
	return w.Conn.Close()
}

// single is a listener with one connection.
type single struct {
	conn  *watched
	given chan struct{}
}

func (s *single) Accept() (net.Conn, error) {
	select {
	case <-s.given:
		<-s.conn.closed
		return nil, net.ErrClosed
	default:
		close(s.given)
		return s.conn, nil
	}
}

func (s *single) Close() error   { return s.conn.Close() }
func (s *single) Addr() net.Addr { return s.conn.LocalAddr() }
