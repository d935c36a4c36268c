package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// The control socket serves HTTP, to root only. The commands of one version may meet the supervisor of another.
const (
	statusRoute  = "/v1/status"
	phaseRoute   = "/v1/phase"
	restartRoute = "/v1/restart"
	reloadRoute  = "/v1/reload"
	// With a component's name after it. The answer is a Status that has only its problems.
	componentRoute = "/v1/restart/"
)

// listenControl needs the lock to be held, since it replaces a socket that is left over.
func listenControl(ctx context.Context, l layout.Layout) (net.Listener, error) {
	if err := atomicfile.Remove(l.ControlSocket); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", l.ControlSocket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(l.ControlSocket, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

func (s *supervisor) serveControl(ctx context.Context, listener net.Listener) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+statusRoute, func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(s.status(r.Context())) // fails only if the caller has left
	})
	routes.HandleFunc("GET "+phaseRoute, func(w http.ResponseWriter, _ *http.Request) {
		_, phase := s.current()
		_ = json.NewEncoder(w).Encode(health.Status{Phase: phase, Problems: s.standingProblems()})
	})
	routes.HandleFunc("POST "+reloadRoute, func(w http.ResponseWriter, r *http.Request) {
		answer := make(chan Reloaded, 1)
		select {
		case s.reloads <- answer:
			_ = json.NewEncoder(w).Encode(<-answer)
		case <-r.Context().Done():
		}
	})
	routes.HandleFunc("POST "+restartRoute, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(w, "{}")
		_ = http.NewResponseController(w).Flush() // before the socket goes
		signal(s.restarting)
	})
	routes.HandleFunc("POST "+componentRoute+"{name}", func(w http.ResponseWriter, r *http.Request) {
		var answer health.Status
		if err := s.restartComponent(ctx, r.PathValue("name")); err != nil {
			answer.Problems = health.Problems{{Code: "restart-failed", Severity: health.Error, Message: err.Error()}}
		}
		_ = json.NewEncoder(w).Encode(answer)
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: checkTimeout, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	_ = server.Serve(listener)
}

// Status asks the supervisor. If none answers, it reports what the records say.
func Status(ctx context.Context, l layout.Layout) (health.Status, error) {
	status, err := askSupervisor(ctx, l, http.MethodGet, statusRoute)
	if err == nil {
		return status, nil
	}
	if errors.Is(err, fs.ErrPermission) {
		return status, fmt.Errorf("cannot open %s; run this as root", l.ControlSocket)
	}
	record := nodestate.Installed(l)
	problem := health.Problem{
		Code: "not-running", Severity: health.Error, Message: "the supervisor is not running",
		Fix: fmt.Sprintf("start it with `keelson %s`", cmp.Or(record.Role, clusterinfo.Server)),
	}
	if record.Removed {
		problem = nodestate.Removal(record.NodeName)
	} else if errors.Is(err, context.DeadlineExceeded) {
		problem = health.Problem{
			Code: "not-answering", Severity: health.Error, Message: "the supervisor does not answer",
			Fix: "kill it and start it again; the next one adopts its children",
		}
	}
	status = health.Status{Phase: health.Stopped, Components: []health.Component{}, Steps: []health.Step{}, Problems: health.Problems{problem}}
	children, _ := supervise.Children(l.ChildrenDir) // without them there is just less to say
	for _, name := range slices.Sorted(maps.Keys(children)) {
		if pid := children[name].PID; pid != 0 {
			status.Components = append(status.Components, health.Component{Name: name, PID: pid, Detail: "running, but not supervised"})
		}
	}
	return status, nil
}

// Restart has the supervisor start again, with its process id and its children.
func Restart(ctx context.Context, l layout.Layout) error {
	if _, err := askSupervisor(ctx, l, http.MethodPost, restartRoute); err != nil {
		return fmt.Errorf("the supervisor does not answer; restart it, and it goes on from here: %w", err)
	}
	return nil
}

// Supervised reports whether a supervisor or a launcher runs the node.
func Supervised(l layout.Layout) bool { return supervise.Holder(l.Lock) != 0 }

// Healthy reports whether the node is. Like AwaitHealth it spares one that is starting.
func Healthy(ctx context.Context, l layout.Layout) bool {
	if brief, err := askSupervisor(ctx, l, http.MethodGet, phaseRoute); err != nil || brief.Phase != health.Running {
		return false
	}
	status, err := Status(ctx, l)
	return err == nil && status.Healthy
}

// AwaitHealth returns the first healthy status, or the last one once giveUp returns true. While the node
// is starting it asks only for the phase, since looking at every component would slow a small host down.
func AwaitHealth(ctx context.Context, l layout.Layout, giveUp func() bool) (health.Status, error) {
	for {
		asked, last := time.Now(), giveUp()
		if brief, err := askSupervisor(ctx, l, http.MethodGet, phaseRoute); last || err != nil || brief.Phase == health.Running {
			if status, err := Status(ctx, l); last || err != nil || status.Healthy {
				return status, err
			}
		}
		time.Sleep(min(200*time.Millisecond+5*time.Since(asked), 3*time.Second))
	}
}

func askSupervisor(ctx context.Context, l layout.Layout, method, route string) (status health.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout+10*time.Second)
	defer cancel()
	return awaitSupervisor[health.Status](ctx, l, method, route)
}

func awaitSupervisor[T any](ctx context.Context, l layout.Layout, method, route string) (status T, err error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", l.ControlSocket)
	}}}
	request, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+route, nil)
	if err != nil {
		return status, err
	}
	response, err := client.Do(request)
	if err != nil {
		return status, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return status, errors.New("it is of an earlier build, which cannot do that")
	}
	err = json.NewDecoder(response.Body).Decode(&status)
	return status, err
}
