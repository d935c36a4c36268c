// Package tunnel turns an HTTP/1 request into a plain connection, by the header Upgrade. Proxies such as the API server's pass it on.
package tunnel

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"
)

const protocol = "keelson/1"

// Refused is the answer of a server that has not opened the tunnel.
type Refused struct {
	Code int
	Body []byte
}

func (r *Refused) Error() string {
	return fmt.Sprintf("it answers %d %s", r.Code, http.StatusText(r.Code))
}

// Dial sends a request, and returns its connection. The request's context bounds only the wait for the answer.
func Dial(transport http.RoundTripper, request *http.Request) (net.Conn, error) {
	var under net.Conn
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { under = got.Conn }}))
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", protocol)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	} else if response.StatusCode == http.StatusSwitchingProtocols {
		return dialled{under, response.Body}, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10)) // the code says enough
	return nil, &Refused{response.StatusCode, body}
}

// dialled reads through the response's body, which may hold the first bytes already.
type dialled struct {
	net.Conn
	body io.Reader
}

func (d dialled) Read(into []byte) (int, error) { return d.body.Read(into) }

// Accept takes over a request's connection. If it returns nil, it has answered the request.
func Accept(w http.ResponseWriter, r *http.Request) net.Conn {
	if !strings.EqualFold(r.Header.Get("Upgrade"), protocol) {
		http.Error(w, "this route needs the header Upgrade: "+protocol, http.StatusUpgradeRequired)
		return nil
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return nil
	}
	_ = conn.SetDeadline(time.Time{}) // a failure shows in the write
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err != nil {
		conn.Close()
		return nil
	}
	return accepted{conn}
}

// accepted hides that the connection is TLS, which net/http would take for its own.
type accepted struct{ net.Conn }
