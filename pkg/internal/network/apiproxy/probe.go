package apiproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
)

const (
	// serverName is in every API server's certificate, whatever address it is reached at.
	serverName = "kubernetes"
	maxAnswer  = 64 << 10
)

var errNotReady = errors.New("it is not ready")

// probe is a persistent connection on which a backend is asked for /readyz. It does not use http.Transport, which would hide the
// moment when the server closes the connection. As a result it supports neither proxies nor redirects. The methods ended and close
// accept a nil probe.
type probe struct {
	tcp    net.Conn
	tls    *tls.Conn
	reader *bufio.Reader
	status int // of the last answer
	// stirred is closed when there is something to read or the connection has ended. Until then a goroutine owns reader.
	stirred chan struct{}
}

// newProbe starts a probe on a connection. It rereads the credentials, because they are renewed while the balancer runs.
func newProbe(conn net.Conn, files Options) (*probe, error) {
	ca, err := os.ReadFile(files.CA)
	if err != nil {
		return nil, fmt.Errorf("cannot ask it without the CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("cannot ask it without the CA: %s holds no certificate", files.CA)
	}
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("cannot ask it without the client certificate %s: %w", files.Cert, err)
	}
	client := tls.Client(conn, &tls.Config{ServerName: serverName, RootCAs: roots, Certificates: []tls.Certificate{pair}})
	return &probe{tcp: conn, tls: client, reader: bufio.NewReader(client)}, nil
}

// ask returns nil if the backend is ready. After any error other than errNotReady, the probe cannot be reused.
func (p *probe) ask(ctx context.Context, address string) error {
	defer context.AfterFunc(ctx, func() { p.tcp.Close() })()
	request := "GET /readyz HTTP/1.1\r\nHost: " + address + "\r\nUser-Agent: keelson-balancer\r\n\r\n"
	if _, err := io.WriteString(p.tls, request); err != nil {
		return fmt.Errorf("asking for /readyz: %w", err)
	}
	if p.stirred != nil {
		<-p.stirred
	}
	response, err := http.ReadResponse(p.reader, nil)
	if err != nil {
		return fmt.Errorf("reading /readyz: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return fmt.Errorf("reading /readyz: %w", err)
	}

	stirred := make(chan struct{})
	p.stirred, p.status = stirred, response.StatusCode
	go func() {
		defer close(stirred)
		_, _ = p.reader.Peek(1) // the next read meets the same error
	}()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%w: /readyz answers %d%s", errNotReady, response.StatusCode, failedChecks(string(body)))
	}
	return nil
}

// failedChecks picks the names from the API server's lines of the form "[-]etcd failed: reason withheld".
func failedChecks(body string) string {
	var names []string
	for line := range strings.Lines(body) {
		if rest, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(", failing %.200q", strings.Join(names, " "))
}

// ended returns a channel that is closed if the server hangs up between two requests.
func (p *probe) ended() <-chan struct{} {
	if p == nil {
		return nil
	}
	return p.stirred
}

func (p *probe) close() {
	if p == nil {
		return
	}
	p.tcp.Close() // not p.tls, whose close alert can block on a frozen peer
	if p.stirred != nil {
		<-p.stirred
	}
}
