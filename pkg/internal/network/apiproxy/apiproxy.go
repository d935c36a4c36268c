// Package apiproxy owns the loopback port through which a node's components reach the API servers. It passes TCP
// through unchanged, reads the list of servers and its credentials from files, and writes nothing but its log.
// It imports only the standard library, so that its program stays small.
package apiproxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"
)

// Options says where a balancer listens and which files it reads.
type Options struct {
	// Listen is the address to listen on. Backends is the path of a JSON file that holds a [backendlist.List].
	Listen, Backends string
	// CA, Cert and Key are the paths of the PEM files that the balancer uses for readiness probes.
	CA, Cert, Key string
	Log           *slog.Logger
}

// pace holds every interval, so that tests can shorten them.
type pace struct {
	reread    time.Duration // between reads of the backends file
	probe     time.Duration // between probes of a backend
	answer    time.Duration // time limit of one probe, with its dial and handshake
	knock     time.Duration // between dials while the port is closed
	eager     time.Duration // how long a remote backend is dialled every knock
	dial      time.Duration // time limit of a client's dial, if another backend is left to try
	lastDial  time.Duration // time limit of a client's dial, if no other backend is left
	keepAlive time.Duration
}

func defaultPace() pace {
	return pace{
		reread: time.Second,
		// A silent backend is dropped after at most probe + strikes*answer, which is 6 s.
		probe: time.Second, answer: 2500 * time.Millisecond,
		knock: 50 * time.Millisecond, eager: 10 * time.Second,
		dial: time.Second, lastDial: 10 * time.Second,
		keepAlive: 15 * time.Second,
	}
}

type balancer struct {
	Options
	pace  pace
	pool  *pool
	tasks sync.WaitGroup
}

// Run balances until ctx ends, and then closes every connection and returns nil. It fails only if it cannot listen.
func Run(ctx context.Context, options Options) error {
	return newBalancer(options, defaultPace()).run(ctx)
}

func newBalancer(options Options, pace pace) *balancer {
	return &balancer{Options: options, pace: pace, pool: newPool(options.Log)}
}

func (b *balancer) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer b.tasks.Wait()
	defer cancel()
	b.tasks.Go(func() { b.followList(ctx) })

	// Keep the port open only while some backend's port is open. Otherwise clients must get "connection refused": the kubelet, which
	// has to start the API server, blocks on a connection that is held open, and client-go backs off after a reset.
	for b.pool.awaitReachable(ctx, true) {
		config := net.ListenConfig{KeepAlive: b.pace.keepAlive}
		listener, err := config.Listen(context.WithoutCancel(ctx), "tcp", b.Listen)
		if err != nil {
			return fmt.Errorf("cannot open the local port for the API servers: %w; if another program has it, stop that program", err)
		}
		b.Log.Info(fmt.Sprintf("listening on %s: a backend accepts connections", b.Listen))
		b.tasks.Go(func() { b.accept(ctx, listener.(*net.TCPListener)) })
		lost := b.pool.awaitReachable(ctx, false)
		listener.Close()
		if lost {
			b.Log.Info(fmt.Sprintf("not listening on %s: no backend accepts connections", b.Listen))
		}
	}
	return nil
}

func (b *balancer) accept(ctx context.Context, listener *net.TCPListener) {
	failing := false
	for {
		client, err := listener.AcceptTCP()
		switch {
		case err == nil:
			b.tasks.Go(func() { b.forward(ctx, client) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors or memory, which is temporary
			if !failing {
				b.Log.Info("cannot take a connection, and will keep trying", "error", err)
			}
			sleep(ctx, b.pace.knock)
		}
		failing = err != nil
	}
}

func (b *balancer) followList(ctx context.Context) {
	var fault string
	for ctx.Err() == nil {
		list, err := readBackends(b.Backends)
		if err == nil {
			if fault != "" {
				b.Log.Info(fmt.Sprintf("%s is usable again", b.Backends))
			}
			fault = ""
			for _, added := range b.pool.update(list) {
				b.tasks.Go(func() { b.watch(ctx, added) })
			}
		} else if err.Error() != fault {
			fault = err.Error()
			b.Log.Info(fmt.Sprintf("keeping the last good list until the supervisor writes a new one: %s", fault))
		}
		sleep(ctx, b.pace.reread)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
