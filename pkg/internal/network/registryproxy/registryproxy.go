// Package registryproxy calls image registries as registries.yaml says. It is the child process through which containerd reaches an
// endpoint that has a rewrite, a prefix or credentials, because containerd mishandles the prefix and cannot be given the others. It only reads, stores nothing, and
// serves only a client that holds the relay's own key.
package registryproxy

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/model/registries"
)

// A client keeps its connections, its token and its loaded certificates for this long.
const clientLifetime = time.Minute

type relay struct {
	config registries.Config
	log    *slog.Logger
	route  *regexp.Regexp

	mu      sync.Mutex
	clients map[target]*client
}

// target is a repository, by its name in an image, at one endpoint.
type target struct{ registry, endpoint, repository string }

// Handler serves /ENDPOINT/REPOSITORY/{manifests,blobs}/REFERENCE?ns=REGISTRY, as containerd asks a mirror.
func Handler(config registries.Config, logger *slog.Logger) http.Handler {
	return &relay{
		config: config, log: logger, clients: map[target]*client{},
		route: regexp.MustCompile(`^/([^/]+)/(.+)/((?:manifests|blobs|token)/\w[\w.:+=-]*)$`),
	}
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	parts, registry := r.route.FindStringSubmatch(request.URL.Path), request.URL.Query().Get("ns")
	if parts == nil || registry == "" || request.Method != http.MethodGet && request.Method != http.MethodHead && (request.Method != http.MethodPost || parts[3] != tokenObject) {
		http.Error(w, "this relay only reads manifests and blobs", http.StatusBadRequest)
		return
	}
	to := target{registry, parts[1], parts[2]}
	response, err := r.forward(request, to, parts[3])
	if err != nil {
		if request.Context().Err() == nil {
			r.log.Info(fmt.Sprintf("%s/%s at %s", to.registry, to.repository, to.endpoint), "error", err)
		}
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer response.Body.Close()
	copyHeaders(w.Header(), response.Header,
		"Content-Type", "Content-Length", "Content-Range", "Content-Encoding", "Docker-Content-Digest", "WWW-Authenticate", "Retry-After")
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(w, response.Body); err != nil {
		panic(http.ErrAbortHandler) // so that a partial body is not mistaken for the whole
	}
}

// forward sends a request to the endpoint, first with the node's credentials or with none. If those fail, it passes the endpoint's challenge on,
// and containerd retries with the pod's credentials.
func (r *relay) forward(request *http.Request, to target, object string) (*http.Response, error) {
	c, err := r.client(to)
	if err != nil {
		return nil, err
	}
	if object == tokenObject {
		return c.token(request, to)
	}
	header := http.Header{}
	copyHeaders(header, request.Header, "Accept", "Accept-Encoding", "Range", "User-Agent", "Authorization")
	object += c.namespaceQuery(to.registry)
	ctx := request.Context()
	if header.Get("Authorization") == "" {
		response, err := c.signedIn(ctx, request.Method, object, header)
		if !errors.Is(err, errSignIn) {
			return response, err
		}
		r.drop(to, c) // the client would cache the failure
		if c.endpoint.Secret != "" {
			r.log.Info(fmt.Sprintf("%s/%s: with the node's credentials", c.endpoint, c.repository), "error", err)
		}
	}
	response, err := c.send(ctx, request.Method, object, header)
	if err == nil {
		c.standIn(response, request.Host, to)
	}
	return response, err
}

// namespaceQuery returns the query that tells a mirror of several registries which registry is meant.
func (c *client) namespaceQuery(registry string) string {
	if registries.Canonical(c.endpoint.Host) == registries.Canonical(registry) {
		return ""
	}
	return "?" + url.Values{"ns": {registry}}.Encode()
}

func (r *relay) client(to target) (*client, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.clients[to]; c != nil {
		return c, nil
	}
	endpoint, found := r.config.Endpoint(to.registry, to.endpoint)
	if !found {
		return nil, errors.New("the registry has no such endpoint")
	}
	c, err := newClient(endpoint, to.repository)
	if err == nil {
		r.clients[to] = c
		time.AfterFunc(clientLifetime, func() { r.drop(to, c) })
	}
	return c, err
}

// drop removes a client from the cache. The client's running requests can finish.
func (r *relay) drop(to target, c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clients[to] == c {
		delete(r.clients, to)
	}
	c.transport.CloseIdleConnections()
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		for _, value := range from.Values(name) {
			to.Add(name, value)
		}
	}
}
