package dashboard

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"
)

// client sends what a page would, and what none would. It trusts only the cluster's CA.
type client struct {
	server
	http   *http.Client
	dialer *websocket.Dialer
	// from is what it sends as its origin.
	from string
	// key is the sign-in's second secret, which a page keeps in its storage.
	key *string
}

func (s server) stranger() client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.file("/etc/kubernetes/pki/ca.crt")))
	jar, _ := cookiejar.New(nil)
	return client{
		s, &http.Client{Jar: jar, Timeout: s.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}},
		&websocket.Dialer{Jar: jar, TLSClientConfig: &tls.Config{RootCAs: roots}}, s.origin, new(""),
	}
}

func (s server) client(flags ...string) client {
	s.T.Helper()
	c := s.stranger()
	c.Equal("the sign-in's code", c.redeem(s.link(flags...)).code, http.StatusNoContent)
	return c
}

type answer struct {
	code   int
	header http.Header
	body   string
}

func (c client) redeem(link string) answer {
	_, secret, _ := strings.Cut(link, "#")
	a := c.send("POST /sign-in", url.Values{"link": {secret}}.Encode())
	*c.key = cmp.Or(a.header.Get("Keelson-Key"), *c.key)
	return a
}

// try takes a method and a path. The method WS opens a WebSocket.
func (c client) try(route, form string) (answer, error) {
	method, path, _ := strings.Cut(route, " ")
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	if *c.key != "" {
		header.Set("Keelson-Key", *c.key)
	}
	if c.from != "" {
		header.Set("Origin", c.from)
	}
	var (
		response *http.Response
		err      error
	)
	if method == "WS" {
		var conn *websocket.Conn
		if conn, response, err = c.dialer.Dial("wss"+strings.TrimPrefix(c.origin, "https")+path, header); err == nil {
			conn.Close()
		}
	} else {
		request, _ := http.NewRequestWithContext(context.Background(), method, c.origin+path, strings.NewReader(form))
		request.Header = header
		response, err = c.http.Do(request)
	}
	if response == nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body)}, err
}

func (c client) send(route, form string) answer {
	c.T.Helper()
	a, err := c.try(route, form)
	c.Must(err)
	return a
}

func (c client) answers(code int, route, form string, parts ...string) {
	c.T.Helper()
	a := c.send(route, form)
	if a.code != code {
		c.T.Errorf("%s answers %d, and not %d: %.500s", route, a.code, code, a.body)
	}
	c.Contains(a.body, parts...)
}
