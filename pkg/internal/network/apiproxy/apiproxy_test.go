package apiproxy

import (
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/backendlist"
)

func TestPrefersItsOwnServerWhileThatIsReady(t *testing.T) {
	r := newRig(t)
	own, other := r.server("own"), r.server("other")
	r.startWith(own, other)
	first, second := r.connect().reaches(own), r.connect().reaches(own)

	own.notReady.Store(true)
	first.awaitClosed()
	second.awaitClosed()
	moved := r.connect().reaches(other)
	own.awaitQuestions()
	if n := r.logged(own.address + ` is down: it is not ready: /readyz answers 500, failing "etcd"`); n != 1 {
		t.Errorf("the reason was logged %d times", n)
	}

	own.notReady.Store(false)
	r.awaitState(own, ready)
	r.connect().reaches(own)
	moved.reaches(other)
}

func TestSpreadsABurst(t *testing.T) {
	r := newRig(t)
	r.startWith(nil, r.server("a"), r.server("b"), r.server("c"))
	var clients []client
	for range 12 {
		clients = append(clients, r.connect())
	}
	got := map[string]int{}
	for _, c := range clients {
		got[c.peer()]++
	}
	if want := map[string]int{"a": 4, "b": 4, "c": 4}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDropsAServerThatHangs(t *testing.T) {
	r := newRig(t)
	r.pace.answer = time.Second
	own, other := r.server("own"), r.server("other")
	r.startWith(own, other)
	held := r.connect().reaches(own)
	own.stalls.Store(math.MaxInt64)
	held.awaitClosed()
	r.connect().reaches(other)
	r.awaitLog(own.address + " is down: no answer")
}

func TestForgivesOneSlowAnswer(t *testing.T) {
	r := newRig(t)
	r.pace.answer = 2 * time.Second
	own, other := r.server("own"), r.server("other")
	r.startWith(own, other)
	held := r.connect().reaches(own)
	own.stalls.Store(1)
	own.awaitQuestions()
	held.reaches(own)
}

func TestKeepsConnectionsUntilThereIsSomewhereBetter(t *testing.T) {
	r := newRig(t)
	own, other := r.server("own"), r.server("other")
	r.startWith(own)
	held := r.connect().reaches(own)
	own.notReady.Store(true)
	r.awaitState(own, down)
	own.awaitQuestions()
	held.reaches(own)

	other.notReady.Store(true)
	r.list(own, other)
	r.awaitState(other, down)
	held.reaches(own)
	r.connect().reaches(own)

	other.notReady.Store(false)
	held.awaitClosed()
	r.connect().reaches(other)
}

func TestRefusesWhileNoBackendListens(t *testing.T) {
	r := newRig(t)
	r.pace.probe = time.Hour // neither opening nor closing may depend on the next question
	own := r.stoppedServer("own")
	r.list(own)
	r.start()
	r.awaitState(own, down)
	if !r.refuses() {
		t.Fatal("the port is open without a backend")
	}
	for range 2 {
		starting := own.listen()
		await(t, "the port to open", func() bool { return !r.refuses() })
		early := r.connect()
		own.serve(starting)
		early.reaches(own)
		r.awaitState(own, ready)

		must(t, own.http.Close())
		early.awaitClosed()
		r.awaitState(own, down)
		await(t, "the port to close", r.refuses)
	}
}

func TestTriesTheNextBackendWhenADialFails(t *testing.T) {
	for _, fault := range []string{"refused", "unanswered"} {
		t.Run(fault, func(t *testing.T) {
			r := newRig(t)
			r.pace.dial, r.pace.lastDial = 50*time.Millisecond, time.Hour
			address, socket := reserve(t)
			if fault == "unanswered" {
				// With its queue full, the kernel drops further attempts as a dead host would.
				must(t, syscall.Listen(socket, 0))
				filler, err := net.Dial("tcp", address)
				must(t, err)
				defer filler.Close()
			}
			other := r.server("other")
			// No watchers run, so the pool goes on believing in both.
			for _, s := range r.pool.update(backendlist.List{Prefer: address, Servers: []string{other.address}}) {
				r.pool.setAccepts(s, nil)
				r.pool.setReady(s, nil)
			}
			r.start()
			r.awaitLog("listening on")
			r.connect().reaches(other)
		})
	}
}

func TestFollowsTheList(t *testing.T) {
	r := newRig(t)
	a, b := r.server("a"), r.server("b")
	r.startWith(nil, a)
	onA := r.connect().reaches(a)
	r.list(b, a)
	r.awaitState(b, ready)
	onB := r.connect().reaches(b)
	onA.reaches(a)

	r.list(nil, b)
	onA.awaitClosed()
	onB.reaches(b)
	r.connect().reaches(b)
}

func TestKeepsTheLastGoodList(t *testing.T) {
	r := newRig(t)
	a := r.server("a")
	r.startWith(a)
	held := r.connect().reaches(a)
	for _, c := range []struct{ content, reason string }{
		{`{"version":1,"serv`, "it is damaged"},
		{`{"servers":{"a":1},"version":2}`, "it has version 2"},
		{`{"servers":["127.0.0.1:1"]}`, "no valid version"},
		{`{"version":1,"servers":[]}`, "names no server"},
		{`{"version":1,"servers":["::1"]}`, `"::1" is not host:port`},
		{strings.Repeat(" ", maxFileSize+1), "larger than"},
		{"", "no such file"},
	} {
		if c.content == "" {
			must(t, os.Remove(r.Backends))
		} else {
			r.replace(r.Backends, []byte(c.content))
		}
		r.awaitLog(c.reason)
		a.awaitQuestions()
		held.reaches(a)
		r.connect().reaches(a)
		if n := r.logged(c.reason); n != 1 {
			t.Errorf("%q was logged %d times", c.reason, n)
		}
	}
	r.list(a)
	r.awaitLog("usable again")
}

func TestReadsIPv6AndIgnoresUnknownFields(t *testing.T) {
	list, err := parseBackends([]byte(`{"version":1,"prefer":"[::1]:6443","servers":["[fd00::1]:6443"],"note":1}`))
	must(t, err)
	if got := strings.Join(addressesOf(list), " "); got != "[fd00::1]:6443 [::1]:6443" {
		t.Errorf("got %s", got)
	}
}

func TestAsksOnOneConnectionAndPicksUpARenewedCertificate(t *testing.T) {
	r := newRig(t)
	a := r.server("a")
	r.startWith(a)
	a.awaitQuestions()
	a.notReady.Store(true)
	a.awaitQuestions()
	a.notReady.Store(false)
	r.awaitState(a, ready)
	if n := a.handshakes.Load(); n != 1 {
		t.Errorf("%d handshakes, want 1", n)
	}
	a.admitted.Store("renewed")
	r.awaitLog("/readyz answers 401")
	r.renew("renewed")
	r.awaitState(a, ready)
}

func TestPassesConnectionsWithoutUsableCredentials(t *testing.T) {
	for reason, spoil := range map[string]func(*rig){
		"without the client certificate": func(r *rig) { r.replace(r.Cert, nil) },
		"holds no certificate":           func(r *rig) { r.replace(r.CA, nil) },
		"unknown authority": func(r *rig) {
			notTheCA, err := os.ReadFile(r.Cert)
			must(r.t, err)
			r.replace(r.CA, notTheCA)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			a := r.server("a")
			spoil(r)
			r.list(a)
			r.start()
			r.awaitLog(reason)
			r.awaitLog("listening on")
			r.connect().reaches(a)
		})
	}
}

func TestPassesOnAHalfClose(t *testing.T) {
	r := newRig(t)
	echo := r.stoppedServer("echo")
	listener := echo.listen()
	var serving sync.WaitGroup
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer conn.Close()
				all, _ := io.ReadAll(conn) // the client's comparison shows any failure
				_, _ = conn.Write(all)
			})
		}
	})
	r.list(echo)
	r.start()
	r.awaitLog("listening on")

	conn, sent := r.dial(), strings.Repeat("0123456789", 100_000)
	_, err := io.WriteString(conn, sent)
	must(t, err)
	must(t, conn.CloseWrite())
	if got, err := io.ReadAll(conn); err != nil || string(got) != sent {
		t.Errorf("got %d of %d bytes back: %v", len(got), len(sent), err)
	}
}

func TestFailsWhenItsPortIsTaken(t *testing.T) {
	r := newRig(t)
	r.list(r.server("a"))
	taken, err := net.Listen("tcp", r.Listen)
	must(t, err)
	defer taken.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := Run(ctx, r.Options); !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), r.Listen) {
		t.Errorf("got %v", err)
	}
}

func TestDialsOftenOnlyWhileItMatters(t *testing.T) {
	r := newRig(t)
	added := r.pool.update(backendlist.List{Prefer: "192.0.2.1:6443", Servers: []string{"192.0.2.2:6443", "[::1]:6443"}})
	remote, loopback, own := added[0], added[1], added[2]
	if !r.pool.urgent(remote, time.Hour) || r.pool.urgent(remote, 0) {
		t.Error("a remote backend should be urgent in a young outage, and only then")
	}
	if !r.pool.urgent(loopback, 0) || !r.pool.urgent(own, 0) {
		t.Error("a backend on this host should stay urgent")
	}
	r.pool.setAccepts(remote, nil)
	if r.pool.urgent(own, time.Hour) {
		t.Error("nothing is urgent while the port is open")
	}
}

func TestParseArgs(t *testing.T) {
	const files = " --backends b --ca a --cert c --key k"
	got, err := ParseArgs(strings.Fields("--listen [::1]:6444" + files))
	if want := (Options{Listen: "[::1]:6444", Backends: "b", CA: "a", Cert: "c", Key: "k"}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for args, want := range map[string]string{
		files:                   "--listen is missing",
		"--listen 6444" + files: "is not IP:PORT",
		files + " more":         `unexpected argument "more"`,
		"--port 1":              "not defined",
	} {
		if _, err := ParseArgs(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
