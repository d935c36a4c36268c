// Package httpserver runs HTTP servers that have time and size limits, and that stop when a context ends.
package httpserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"
)

// Options are what a server may need beyond the defaults.
type Options struct {
	// TLS, if set, makes the server use HTTPS.
	TLS *tls.Config
	// ReadTimeout and WriteTimeout bound a whole request and a whole response. Leave them zero for routes that stream.
	ReadTimeout, WriteTimeout time.Duration
	// IdleTimeout closes a connection that is not in use. The default is a minute.
	IdleTimeout time.Duration
	// MaxHeaderBytes is 64 KiB by default.
	MaxHeaderBytes int
	// Multiplexed makes the server speak HTTP/2 without TLS, on a connection that is secure already. It pings a silent client.
	Multiplexed bool
	// Log receives the failures of single connections. By default they are dropped, because any client can cause them.
	Log *slog.Logger
}

const headerTimeout = 10 * time.Second

// Serve serves on the listener until ctx ends, and then closes the listener and returns nil. The requests' contexts end with ctx.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, o Options) error {
	server := &http.Server{
		Handler: handler, TLSConfig: o.TLS, BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: min(headerTimeout, cmp.Or(o.ReadTimeout, headerTimeout)), ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout,
		IdleTimeout: cmp.Or(o.IdleTimeout, time.Minute), MaxHeaderBytes: cmp.Or(o.MaxHeaderBytes, 64<<10),
		ErrorLog: log.New(failures{o.Log}, "", 0),
	}
	if o.Multiplexed {
		server.Protocols, server.HTTP2, server.IdleTimeout = cleartextHTTP2(), pings(), -1
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	var err error
	if o.TLS != nil {
		err = server.ServeTLS(listener, "", "")
	} else {
		err = server.Serve(listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// ListenAndServe is Serve on a TCP address.
func ListenAndServe(ctx context.Context, address string, handler http.Handler, o Options) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return Serve(ctx, listener, handler, o)
}

// failures logs what net/http reports, except a client that hung up at once, as a health check does.
type failures struct{ log *slog.Logger }

func (f failures) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); f.log != nil && !strings.HasSuffix(text, ": EOF") {
		f.log.Info(text)
	}
	return len(line), nil
}
