// Package control is the API by which commands reach a node's supervisor: both its ends, and the events that it streams.
//
// It is HTTP on a Unix socket that only root can open. The commands of one release may meet the supervisor of another, so
// routes and fields are only ever added.
package control

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"sync"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
)

const (
	statusRoute  = "/v1/status"
	phaseRoute   = "/v1/phase"
	restartRoute = "/v1/restart"
	reloadRoute  = "/v1/reload"
	rotateRoute  = "/v1/certificates/rotate"
	eventsRoute  = "/v1/events"
	// componentRoute is followed by a component's name.
	componentRoute = "/v1/restart/"
)

// Supervisor is what the API gives access to.
type Supervisor interface {
	// Status checks every component. Brief has only the phase and the standing problems, and costs nothing.
	Status(context.Context) health.Status
	Brief() health.Status
	// Reload reads the config again, and returns as soon as there is a new plan or none can be made.
	Reload(context.Context) (Reloaded, error)
	// Restart has the supervisor start again, with its process id and its children.
	Restart()
	RestartComponent(ctx context.Context, name string) error
	// RotateCertificates has every certificate of the node replaced. It returns once that is sure to happen.
	RotateCertificates() error
}

// Reloaded is the answer to a reload.
type Reloaded struct {
	// Changed names the keys whose values are new.
	Changed []string `json:"changed,omitempty"`
	// Failure says why the node runs on as it was. WrongConfig is set if the config alone is the reason.
	Failure     string `json:"failure,omitempty"`
	WrongConfig bool   `json:"wrongConfig,omitempty"`
}

// outcome is the answer to a request that only succeeds or fails.
type outcome struct {
	Problems health.Problems `json:"problems"`
}

// Serve answers on the node's socket until stop is called. The caller must hold the node's lock, since a socket that is left over
// is replaced. With a nil supervisor, as in a launcher, it serves only the events.
func Serve(ctx context.Context, l layout.Layout, s Supervisor) (stop func(), err error) {
	if err := atomicfile.Remove(l.ControlSocket); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: l.ControlSocket, Net: "unix"})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(s != nil) // a launcher's candidate puts its own socket there
	if err := os.Chmod(l.ControlSocket, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	routes := http.NewServeMux()
	routes.Handle("GET "+eventsRoute, EventsAt(l))
	if s != nil {
		addRoutes(ctx, routes, s)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = httpserver.Serve(ctx, listener, routes, httpserver.Options{}) })
	return func() { cancel(); serving.Wait() }, nil
}

func addRoutes(ctx context.Context, routes *http.ServeMux, s Supervisor) {
	handle := func(route string, answer func(*http.Request) any) {
		routes.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			_ = json.NewEncoder(w).Encode(answer(r)) // fails only if the caller has left
		})
	}
	outcomeOf := func(err error) (o outcome) {
		if err != nil {
			o.Problems = health.Problems{{Code: health.CodeRestartFailed, Severity: health.Error, Message: err.Error()}}
		}
		return o
	}
	handle("GET "+statusRoute, func(r *http.Request) any { return s.Status(r.Context()) })
	handle("GET "+phaseRoute, func(*http.Request) any { return s.Brief() })
	handle("POST "+rotateRoute, func(*http.Request) any { return outcomeOf(s.RotateCertificates()) })
	// The restart goes on if the caller leaves.
	handle("POST "+componentRoute+"{name}", func(r *http.Request) any { return outcomeOf(s.RestartComponent(ctx, r.PathValue("name"))) })
	routes.HandleFunc("POST "+reloadRoute, func(w http.ResponseWriter, r *http.Request) {
		if answer, err := s.Reload(r.Context()); err == nil {
			_ = json.NewEncoder(w).Encode(answer)
		}
	})
	routes.HandleFunc("POST "+restartRoute, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(w, "{}")
		_ = http.NewResponseController(w).Flush() // before the socket closes
		s.Restart()
	})
}
