package capi

import (
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// balance is a cloud's load balancer. It passes on only the API's port, and cuts off a server that has failed two checks.
func balance(ctx context.Context, listener net.Listener, dial dialer, servers func() []*host) {
	type backend struct {
		ctx    context.Context
		cutOff context.CancelFunc
		seen   time.Time
	}
	var (
		mu    sync.Mutex
		ready = map[string]*backend{}
		work  sync.WaitGroup
	)
	defer work.Wait()
	context.AfterFunc(ctx, func() { listener.Close() })
	const patience = 2 * time.Second
	checker := &http.Client{Timeout: patience, Transport: &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	check := func(address string) {
		response, err := checker.Get("https://" + address + "/readyz")
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, response.Body)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if ready[address] == nil {
			ready[address] = new(backend)
			ready[address].ctx, ready[address].cutOff = context.WithCancel(ctx)
		}
		ready[address].seen = time.Now()
	}
	work.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			for _, h := range servers() {
				work.Go(func() { check(h.Address + ":6443") })
			}
			mu.Lock()
			for address, b := range ready {
				if time.Since(b.seen) > 2*patience {
					b.cutOff()
					delete(ready, address)
				}
			}
			mu.Unlock()
		}
	})
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		var (
			address string
			chosen  *backend
			n       int
		)
		mu.Lock()
		for a, b := range ready {
			if n++; rand.IntN(n) == 0 {
				address, chosen = a, b
			}
		}
		mu.Unlock()
		work.Go(func() {
			if chosen != nil {
				relay(chosen.ctx, near, dial, address)
			}
			near.Close()
		})
	}
}

func relay(ctx context.Context, near net.Conn, dial dialer, address string) {
	far, err := dial(ctx, "tcp", address)
	if err != nil {
		return
	}
	end := func() { near.Close(); far.Close() }
	defer context.AfterFunc(ctx, end)()
	var back sync.WaitGroup
	back.Go(func() { _, _ = io.Copy(near, far); end() })
	_, _ = io.Copy(far, near)
	end()
	back.Wait()
}
