package balancer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// rig is a balancer in front of a stand-in for the API server.
type rig struct {
	address string
	tls     *tls.Config
	status  atomic.Int32
	// probed has a value for each answer to /readyz that the test is waiting for.
	probed chan struct{}
	stop   func() error
}

func newRig(t *testing.T, status int32, hold time.Duration) *rig {
	t.Helper()
	r := &rig{probed: make(chan struct{})}
	r.status.Store(status)
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/readyz" {
			fmt.Fprintf(w, "readyz is %d", r.status.Load())
			return
		}
		w.WriteHeader(int(r.status.Load()))
		select {
		case r.probed <- struct{}{}:
		default:
		}
	}))
	backend.Config.ErrorLog = log.New(io.Discard, "", 0)
	backend.StartTLS()
	t.Cleanup(backend.Close)
	r.tls = backend.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	r.tls.ServerName = "127.0.0.1"

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r.address = listener.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	b := &Balancer{Backend: backend.Listener.Addr().String(), TLS: r.tls, Hold: hold}
	go func() { served <- b.Serve(ctx, listener) }()
	r.stop = sync.OnceValue(func() error { cancel(); return <-served })
	t.Cleanup(func() { must(t, r.stop()) })
	return r
}

func (r *rig) get() string {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: r.tls, DisableKeepAlives: true}}
	response, err := client.Get("https://" + r.address + "/api")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestForwards(t *testing.T) {
	for _, test := range []struct {
		name   string
		status int32
		hold   time.Duration
	}{
		{"ready", http.StatusOK, time.Hour},
		{"anonymous requests are off", http.StatusUnauthorized, time.Hour},
		{"the hold has run out", http.StatusInternalServerError, time.Millisecond},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got, want := newRig(t, test.status, test.hold).get(), fmt.Sprint("readyz is ", test.status); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestHoldsUntilReady(t *testing.T) {
	// An API server answers 403 until it has made the role that lets anybody ask.
	r := newRig(t, http.StatusForbidden, time.Hour)
	answers := make(chan string, 3)
	for range cap(answers) {
		go func() { answers <- r.get() }()
	}
	for _, next := range []int32{http.StatusInternalServerError, http.StatusOK} {
		for range 2 {
			select {
			case <-r.probed:
			case got := <-answers:
				t.Fatalf("let through early: %s", got)
			}
		}
		r.status.Store(next)
	}
	for range cap(answers) {
		if got := <-answers; got != "readyz is 200" {
			t.Errorf("got %q", got)
		}
	}
}

func TestShutdownClosesConnections(t *testing.T) {
	r := newRig(t, http.StatusOK, time.Hour)
	forwarded, err := tls.Dial("tcp", r.address, r.tls)
	must(t, err)
	defer forwarded.Close()
	r.status.Store(http.StatusInternalServerError)
	held, err := net.Dial("tcp", r.address)
	must(t, err)
	defer held.Close()
	<-r.probed

	must(t, r.stop())
	for name, conn := range map[string]net.Conn{"forwarded": forwarded, "held": held} {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the %s connection gives %v", name, err)
		}
	}
}

// The clock in this test is synctest's, so the durations are exact.
func TestEachConnectionHasItsOwnHold(t *testing.T) {
	for _, test := range []struct {
		name              string
		readyAt, wantLate time.Duration
	}{
		{"never ready", time.Hour, 17 * time.Second},
		{"ready after the first has given up", 12 * time.Second, 12 * time.Second},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, start := &Balancer{Hold: 9 * time.Second}, time.Now()
				ready := func(context.Context) bool { return time.Since(start) >= test.readyAt }
				var connections sync.WaitGroup
				for arrival, want := range map[time.Duration]time.Duration{0: 9 * time.Second, 8 * time.Second: test.wantLate} {
					connections.Go(func() {
						time.Sleep(arrival)
						b.hold(t.Context(), ready)
						if got := time.Since(start); got != want {
							t.Errorf("the connection from %s went on at %s, want %s", arrival, got, want)
						}
					})
				}
				connections.Wait()
			})
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
