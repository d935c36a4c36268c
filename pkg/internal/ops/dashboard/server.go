// Package dashboard serves the web pages on which people view a cluster and act on it.
//
// It has no API client of its own: each request goes to the API with a certificate for the signed-in user. Before it shows or does
// anything beyond the API's objects, it asks the API whether that user is allowed to. Pages are rendered on the server, and the
// scripts in web/static refresh them and handle the streams.
package dashboard

import (
	"context"
	"crypto/tls"
	"html/template"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/usage"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

const (
	maxRequestSize = 64 << 10
	// The limit is generous because browsers send the cookies of every port of a host.
	maxHeaderSize                      = 32 << 10
	maxConnections, maxConnectionsEach = 1024, 128
	maxStreams, maxStreamsEach         = 128, 32
	// The rate limit is per client address.
	requestsPerSecond, requestBurst = 50, 200

	// quickTimeout is for calls that answer at once or not at all.
	quickTimeout = 3 * time.Second
	pageTimeout  = 30 * time.Second
)

// Server is one server's dashboard.
type Server struct {
	Product, Version, Node string
	// Certificate is called at each TLS handshake.
	Certificate func() (*tls.Certificate, error)
	Store       *store.Store
	// Credentials returns the API client config for a sign-in's user.
	Credentials func(store.SignIn) (*rest.Config, error)
	Operations  []operation.Operation
	Look        func(context.Context) Look
	Audit       func(context.Context) audit.Report
	Usage       *usage.History
	// NodeShell allows shells on nodes. A shell's pod finds its program in BinDir.
	NodeShell bool
	BinDir    string
	// Libraries returns the content of LibrariesFile.
	Libraries func() ([]byte, error)
	// Trail is the path of the audit log.
	Trail string

	life context.Context
	// working is read-locked by all work that must end before Serve returns. The HTTP server does not wait for WebSockets.
	working   sync.RWMutex
	templates func() (*template.Template, error)
	streams   *ratelimit.Shares
	visitors  visitors
	audits    audits
}

// Serve serves the dashboard until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	handler, options := s.handler(ctx), httpserver.Options{MaxHeaderBytes: maxHeaderSize, TLS: &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.Certificate() },
		MinVersion:     tls.VersionTLS13,
	}}
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = httpserver.Serve(ctx, ratelimit.NewShares(maxConnections, maxConnectionsEach).Listener(listener), handler, options)
	})
	wait.UntilWithContext(ctx, func(context.Context) { s.visitors.dropIdle(idleAfter) }, time.Minute)
	serving.Wait()
	s.working.Lock()
	s.visitors.dropIdle(0)
}

func (s *Server) handler(ctx context.Context) http.Handler {
	s.life, s.templates, s.streams = ctx, sync.OnceValues(parseTemplates), ratelimit.NewShares(maxStreams, maxStreamsEach)
	routes := http.NewServeMux()
	routes.Handle("GET /static/{file}", serveFiles(ownFiles))
	routes.Handle("GET /lib/{file}", serveFiles(s.libraryFiles))
	routes.Handle("GET "+SignInRoute, s.open((*visit).signInPage))
	routes.Handle("POST "+SignInRoute, s.open((*visit).signIn))
	for pattern, page := range map[string]func(*visit) error{
		"GET /":                                  func(*visit) error { return refusal{http.StatusNotFound, "There is no such page.", ""} },
		"GET /{$}":                               (*visit).overview,
		"GET /audit":                             (*visit).auditPage,
		"GET /nodes":                             (*visit).nodesPage,
		"GET /workloads":                         (*visit).workloads,
		"GET /events":                            (*visit).events,
		"GET /objects":                           (*visit).kindsPage,
		"GET /objects/{kind}":                    (*visit).objects,
		"GET /objects/{kind}/{namespace}/{name}": (*visit).object,
		"GET /objects/{kind}/{namespace}/{name}/yaml":    (*visit).yamlPage,
		"POST /objects/secrets/{namespace}/{name}/value": (*visit).reveal,
		"GET /pods/{namespace}/{name}/log":               (*visit).logPage,
		"GET /pods/{namespace}/{name}/shell":             (*visit).podShellPage,
		"GET /nodes/{name}/shell":                        (*visit).nodeShellPage,
		"GET /operations":                                (*visit).operationsPage,
		"GET /operations/{set}/{name}":                   (*visit).operationPage,
		"POST /sign-out":                                 (*visit).signOut,
	} {
		routes.Handle(pattern, s.signedIn(brief(page)))
	}
	for pattern, stream := range map[string]func(*visit) error{
		"GET /pods/{namespace}/{name}/log/stream":   (*visit).streamLog,
		"GET /pods/{namespace}/{name}/shell/socket": (*visit).podShell,
		"GET /nodes/{name}/shell/socket":            (*visit).nodeShell,
		"POST /operations/{set}/{name}":             (*visit).runOperation,
	} {
		routes.Handle(pattern, s.signedIn(lasting(stream)))
	}
	return ratelimit.Requests(requestsPerSecond, requestBurst, s.guard(routes), func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "Too many requests from your address; wait a moment.", http.StatusTooManyRequests)
	})
}
