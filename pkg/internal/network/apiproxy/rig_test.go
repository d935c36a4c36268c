package apiproxy

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/backendlist"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

// patience only ends a test that would otherwise hang.
const patience = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

// reserve binds a loopback port without listening, so that it refuses connections and no other test is given it.
// Both sides set SO_REUSEADDR, which lets one listener share it.
func reserve(t *testing.T) (address string, socket int) {
	t.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	must(t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	loopback := [4]byte{127, 0, 0, 1}
	must(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: loopback}))
	name, err := syscall.Getsockname(socket)
	must(t, err)
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(name.(*syscall.SockaddrInet4).Port)).String(), socket
}

// rig is a balancer with its files, its CA and its log.
type rig struct {
	*balancer
	t     *testing.T
	ca    tls.Certificate
	roots *x509.CertPool

	mu    sync.Mutex
	lines strings.Builder
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r, dir := &rig{t: t, roots: x509.NewCertPool()}, t.TempDir()
	listen, _ := reserve(t)
	quick := defaultPace()
	quick.reread, quick.probe, quick.knock = 10*time.Millisecond, 20*time.Millisecond, 5*time.Millisecond
	quick.answer, quick.dial = patience, patience
	r.balancer = newBalancer(Options{
		Listen: listen, Backends: filepath.Join(dir, "backends.json"), Log: logtext.To(r),
		CA: filepath.Join(dir, "ca.crt"), Cert: filepath.Join(dir, "client.pem"), Key: filepath.Join(dir, "client.pem"),
	}, quick)
	r.ca = r.issue("ca")
	r.roots.AddCert(r.ca.Leaf)
	r.replace(r.CA, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.ca.Leaf.Raw}))
	r.renew("node")
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lines.Write(line)
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.lines.String(), text)
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	await(r.t, fmt.Sprintf("%q in the log", text), func() bool { return r.logged(text) > 0 })
}

// issue makes the CA when it is first called, and certificates signed by that afterwards.
func (r *rig) issue(name string) tls.Certificate {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	must(r.t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: r.ca.Leaf == nil, BasicConstraintsValid: true,
	}
	parent, signer := r.ca.Leaf, r.ca.PrivateKey
	if template.IsCA {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	must(r.t, err)
	leaf, err := x509.ParseCertificate(der)
	must(r.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func (r *rig) renew(name string) {
	pair := r.issue(name)
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	must(r.t, err)
	r.replace(r.Cert, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
}

func (r *rig) replace(path string, data []byte) {
	must(r.t, os.WriteFile(path+".new", data, 0o600))
	must(r.t, os.Rename(path+".new", path))
}

func (r *rig) list(prefer *server, others ...*server) {
	list := backendlist.List{Version: backendlist.Format}
	if prefer != nil {
		list.Prefer = prefer.address
	}
	for _, s := range others {
		list.Servers = append(list.Servers, s.address)
	}
	data, err := json.Marshal(list)
	must(r.t, err)
	r.replace(r.Backends, data)
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- r.run(ctx) }()
	r.t.Cleanup(func() {
		cancel()
		if err := <-result; err != nil {
			r.t.Errorf("the balancer ended with %v", err)
		}
		if r.t.Failed() {
			r.t.Log("the balancer's log:\n" + r.lines.String())
		}
	})
}

// startWith lists the servers, starts the balancer, and waits until it listens and has found them all ready.
func (r *rig) startWith(prefer *server, others ...*server) {
	r.t.Helper()
	r.list(prefer, others...)
	r.start()
	for _, s := range append(others, prefer) {
		if s != nil {
			r.awaitState(s, ready)
		}
	}
	r.awaitLog("listening on")
}

func (r *rig) awaitState(s *server, want readiness) {
	r.t.Helper()
	await(r.t, fmt.Sprintf("%s to have readiness %d", s.name, want), func() bool {
		r.pool.mu.Lock()
		defer r.pool.mu.Unlock()
		known := r.pool.backends[s.address]
		return known != nil && known.readiness == want
	})
}

func (r *rig) refuses() bool {
	conn, err := net.Dial("tcp", r.Listen)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// server stands in for an API server. It answers /name with its name.
type server struct {
	name, address string
	rig           *rig
	http          *http.Server

	notReady   atomic.Bool
	stalls     atomic.Int64 // this many questions get no answer
	admitted   atomic.Value // the one client name that /readyz admits
	questions  atomic.Int64
	handshakes atomic.Int64
}

func (r *rig) stoppedServer(name string) *server {
	s := &server{name: name, rig: r}
	s.address, _ = reserve(r.t)
	s.admitted.Store("node")
	return s
}

func (r *rig) server(name string) *server {
	s := r.stoppedServer(name)
	s.serve(s.listen())
	return s
}

func (s *server) listen() net.Listener {
	listener, err := net.Listen("tcp", s.address)
	must(s.rig.t, err)
	s.rig.t.Cleanup(func() { listener.Close() })
	return listener
}

func (s *server) serve(listener net.Listener) {
	web := &http.Server{Handler: s, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)}
	s.http = web
	config := &tls.Config{
		Certificates: []tls.Certificate{s.rig.issue(serverName)}, ClientCAs: s.rig.roots, ClientAuth: tls.VerifyClientCertIfGiven,
		VerifyConnection: func(tls.ConnectionState) error { s.handshakes.Add(1); return nil },
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = web.Serve(tls.NewListener(listener, config)) })
	s.rig.t.Cleanup(func() { web.Close(); serving.Wait() })
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/readyz" {
		fmt.Fprint(w, s.name)
		return
	}
	s.questions.Add(1)
	switch {
	case len(r.TLS.PeerCertificates) == 0 || r.TLS.PeerCertificates[0].Subject.CommonName != s.admitted.Load():
		w.WriteHeader(http.StatusUnauthorized)
	case s.stalls.Add(-1) >= 0:
		<-r.Context().Done()
	case s.notReady.Load():
		http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld", http.StatusInternalServerError)
	default:
		fmt.Fprint(w, "ok")
	}
}

// awaitQuestions lets the balancer go round a few times, for tests of what it must not do.
func (s *server) awaitQuestions() {
	s.rig.t.Helper()
	want := s.questions.Load() + 2*strikes + 1
	await(s.rig.t, "more questions to "+s.name, func() bool { return s.questions.Load() >= want })
}

// client is one connection through the balancer.
type client struct {
	t    *testing.T
	conn *tls.Conn
}

func (r *rig) dial() *net.TCPConn {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.Listen)
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(*net.TCPConn)
}

func (r *rig) connect() client {
	r.t.Helper()
	return client{r.t, tls.Client(r.dial(), &tls.Config{ServerName: serverName, RootCAs: r.roots})}
}

func (c client) peer() string {
	c.t.Helper()
	_, err := io.WriteString(c.conn, "GET /name HTTP/1.1\r\nHost: kubernetes\r\n\r\n")
	must(c.t, err)
	response, err := http.ReadResponse(bufio.NewReader(c.conn), nil)
	must(c.t, err)
	defer response.Body.Close()
	name, err := io.ReadAll(response.Body)
	must(c.t, err)
	return string(name)
}

func (c client) reaches(s *server) client {
	c.t.Helper()
	if got := c.peer(); got != s.name {
		c.t.Fatalf("the connection leads to %s, want %s", got, s.name)
	}
	return c
}

func (c client) awaitClosed() {
	c.t.Helper()
	if _, err := c.conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection was not closed: %v", err)
	}
}
