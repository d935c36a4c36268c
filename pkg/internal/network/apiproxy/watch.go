package apiproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"
)

// strikes is how many probes in a row must fail, so that one slow answer on a loaded host does not drop a backend.
const strikes = 2

// watch reports one backend's health to the pool for as long as the backend is listed.
func (b *balancer) watch(ctx context.Context, s *backend) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.listed, cancel)()

	var kept *probe
	defer func() { kept.close() }()
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		var err error
		kept, err = b.examine(ctx, s, kept)
		if ctx.Err() != nil {
			return
		}
		pause := b.pace.probe - time.Since(began)
		if err == nil {
			failures = 0
			b.pool.setReady(s, nil)
		} else {
			failures++
			if b.judge(s, err, failures) {
				pause = 0
			} else if failures > strikes && !isDial(err) {
				// A server that is slow to answer "not ready" is short of CPU, so probe it less often.
				pause = max(pause, 2*time.Since(began))
			}
		}

		// Always sleep for the shortest pause first, so that a stream of recheck requests cannot make this loop spin.
		sleep(ctx, b.pace.knock)
		select {
		case <-time.After(pause - b.pace.knock):
			continue
		case <-ctx.Done():
		case <-s.doubt:
		case <-kept.ended():
		}
		kept.close() // only a new dial shows whether the port is still open
		kept = nil
	}
}

// examine probes a backend once, on the kept connection or a new connection. It returns the connection to keep, if any.
func (b *balancer) examine(ctx context.Context, s *backend, p *probe) (*probe, error) {
	question, cancel := context.WithTimeout(ctx, b.pace.answer)
	defer cancel()
	if p == nil {
		dialer := net.Dialer{KeepAlive: b.pace.keepAlive}
		conn, err := dialer.DialContext(question, "tcp", s.address)
		if err != nil {
			return nil, err
		}
		b.pool.setAccepts(s, nil)
		if p, err = newProbe(conn, b.Options); err != nil {
			conn.Close()
			return nil, err
		}
	}
	err := p.ask(question, s.address)
	// Keep the connection to a starting server, to spare it the handshakes. Reconnect to a server that refuses the client, because it
	// may accept a renewed certificate.
	if err == nil || errors.Is(err, errNotReady) && p.status >= http.StatusInternalServerError {
		return p, err
	}
	p.close()
	if question.Err() != nil {
		err = fmt.Errorf("no answer to /readyz in %s", b.pace.answer)
	}
	return nil, err
}

// judge reports a failure to the pool if the failure is conclusive. It returns whether to probe again without the usual pause.
func (b *balancer) judge(s *backend, err error, failures int) (soon bool) {
	if isDial(err) {
		if !os.IsTimeout(err) || failures >= strikes {
			b.pool.setAccepts(s, err)
		}
		return b.pool.urgent(s, b.pace.eager)
	}
	if failures >= strikes {
		b.pool.setReady(s, err)
		return false
	}
	// A broken connection may mean that the server is gone, so probe again soon. A server that says it is not ready gets time to
	// recover.
	return !errors.Is(err, errNotReady)
}

func isDial(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}
