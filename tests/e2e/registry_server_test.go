package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/partial"
)

// imageRegistry is go-containerregistry's registry behind TLS and a way of signing in, on a sandbox host's network.
type imageRegistry struct {
	Host  string
	store http.Handler

	mu    sync.Mutex
	asked []string
}

// guard answers a request itself, unless it is to reach the registry.
type guard func(w http.ResponseWriter, r *http.Request) (admitted bool)

func open(http.ResponseWriter, *http.Request) bool { return true }

func byPassword(password string) guard {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if _, given, _ := r.BasicAuth(); given == password {
			return true
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return false
	}
}

// byToken has a token service at /token, whose tokens open the repositories that were asked for.
func byToken(secrets ...string) guard {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/token" {
			_, password, _ := r.BasicAuth()
			if slices.Contains(secrets, password+r.FormValue("password")+r.FormValue("refresh_token")) {
				fmt.Fprintf(w, `{"access_token": %q}`, strings.Join(r.Form["scope"], " "))
			} else {
				w.WriteHeader(http.StatusUnauthorized)
			}
			return false
		}
		parts := strings.Split(r.URL.Path, "/")
		scope := "repository:" + strings.Join(parts[2:len(parts)-2], "/") + ":pull"
		if slices.Contains(strings.Fields(r.Header.Get("Authorization")), scope) {
			return true
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service="test",scope=%q`, r.Host, scope))
		w.WriteHeader(http.StatusUnauthorized)
		return false
	}
}

func (h host) serveRegistry(port string, own tls.Certificate, clients *x509.CertPool, admit guard) *imageRegistry {
	quiet := log.New(io.Discard, "", 0)
	r := &imageRegistry{Host: "registry.test:" + port, store: registry.New(registry.Logger(quiet))}
	server := &http.Server{
		ErrorLog: quiet, TLSConfig: &tls.Config{Certificates: []tls.Certificate{own}, ClientCAs: clients},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			r.mu.Lock()
			r.asked = append(r.asked, request.URL.RequestURI())
			r.mu.Unlock()
			if admit(w, request) {
				r.store.ServeHTTP(w, request)
			}
		}),
	}
	if clients != nil {
		server.TLSConfig.ClientAuth = tls.RequireAndVerifyClientCert
	}
	var listener net.Listener
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", ":"+port); return err }))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ServeTLS(listener, "", "") })
	h.T.Cleanup(func() { server.Close(); serving.Wait() })
	return r
}

// requests returns what has been asked for since the last call.
func (r *imageRegistry) requests() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	asked := strings.Join(r.asked, "\n")
	r.asked = nil
	return asked
}

// push stores an image that is like no other as REPOSITORY:1, and returns its digest.
func (r *imageRegistry) push(h host, repository string) string {
	send := func(method, path, kind string, body io.Reader) string {
		request, answer := httptest.NewRequest(method, "/v2/"+repository+path, body), httptest.NewRecorder()
		request.Header.Set("Content-Type", kind)
		r.store.ServeHTTP(answer, request)
		h.Equal("the answer to "+path, answer.Code, http.StatusCreated)
		return answer.Header().Get("Docker-Content-Digest")
	}
	image := demoVariant(h, r.Host+"/"+repository)
	layers, err := image.Layers()
	h.Must(err)
	config, err := partial.ConfigLayer(image)
	h.Must(err)
	for _, layer := range append(layers, config) {
		digest, err := layer.Digest()
		h.Must(err)
		content, err := layer.Compressed()
		h.Must(err)
		send(http.MethodPost, "/blobs/uploads/?digest="+digest.String(), "", content)
	}
	manifest, err := image.RawManifest()
	h.Must(err)
	kind, err := image.MediaType()
	h.Must(err)
	return send(http.MethodPut, "/manifests/1", string(kind), bytes.NewReader(manifest))
}
