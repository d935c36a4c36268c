package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// askTimeout is for requests that the supervisor answers at once, or after its health checks.
const askTimeout = 15 * time.Second

// errOlderBuild is the answer of a supervisor that lacks a route.
var errOlderBuild = errors.New("it is of an earlier build, which cannot do that")

// Client calls the supervisor of the node on this host. The supervisor itself must not use one: asking who holds the node's
// lock would release it.
type Client struct {
	Layout layout.Layout
}

// At returns the client for a node.
func At(l layout.Layout) Client { return Client{l} }

// Supervised reports whether a supervisor or a launcher runs the node.
func (c Client) Supervised() bool { return supervise.Holder(c.Layout.Lock) != 0 }

// Status asks the supervisor. If none answers, it reports what the records say.
func (c Client) Status(ctx context.Context) (health.Status, error) {
	status, err := ask[health.Status](ctx, c, http.MethodGet, statusRoute)
	if err == nil {
		return status, nil
	} else if errors.Is(err, fs.ErrPermission) {
		return status, fmt.Errorf("cannot open %s; run this as root", c.Layout.ControlSocket)
	}
	record := nodestate.Installed(c.Layout)
	problem := health.Problem{
		Code: health.CodeNotRunning, Severity: health.Error, Message: "the supervisor is not running",
		Fix: fmt.Sprintf("start it with `keelson %s`", cmp.Or(record.Role, clusterinfo.Server)),
	}
	if record.Removed {
		problem = nodestate.Removal(record.NodeName)
	} else if errors.Is(err, context.DeadlineExceeded) {
		problem = health.Problem{
			Code: health.CodeNotAnswering, Severity: health.Error, Message: "the supervisor does not answer",
			Fix: "kill it and start it again; the next one adopts its children",
		}
	}
	status = health.Status{Phase: health.Stopped, Components: []health.Component{}, Steps: []health.Step{}, Problems: health.Problems{problem}}
	children, _ := supervise.Children(c.Layout.ChildrenDir) // without them there is just less to say
	for _, name := range slices.Sorted(maps.Keys(children)) {
		if pid := children[name].PID; pid != 0 {
			status.Components = append(status.Components, health.Component{Name: name, PID: pid, Detail: "running, but not supervised"})
		}
	}
	return status, nil
}

func (c Client) brief(ctx context.Context) (health.Status, error) {
	return ask[health.Status](ctx, c, http.MethodGet, phaseRoute)
}

// Healthy reports whether the node is healthy. A node that is starting is spared the health checks.
func (c Client) Healthy(ctx context.Context) bool {
	if brief, err := c.brief(ctx); err != nil || brief.Phase != health.Running {
		return false
	}
	status, err := c.Status(ctx)
	return err == nil && status.Healthy
}

// AtRest reports whether the supervisor has come to the end of a start or reload, or to a failure.
func (c Client) AtRest(ctx context.Context) bool {
	brief, err := c.brief(ctx)
	failed := slices.ContainsFunc(brief.Problems, func(p health.Problem) bool { return p.Code == health.CodeApplyFailed })
	return err == nil && (brief.Phase == health.Running || brief.Phase == health.Starting && failed)
}

// AwaitHealth returns the first healthy status, or the last one once giveUp returns true. While the node
// is starting it asks only for the phase, since checking every component would slow a small host down.
func (c Client) AwaitHealth(ctx context.Context, giveUp func() bool) (health.Status, error) {
	for {
		asked, last := time.Now(), giveUp()
		if brief, err := c.brief(ctx); last || err != nil || brief.Phase == health.Running {
			if status, err := c.Status(ctx); last || err != nil || status.Healthy {
				return status, err
			}
		}
		time.Sleep(min(200*time.Millisecond+5*time.Since(asked), 3*time.Second))
	}
}

// Restart has the supervisor start again, with its process id and its children.
func (c Client) Restart(ctx context.Context) error {
	if _, err := ask[outcome](ctx, c, http.MethodPost, restartRoute); err != nil {
		return fmt.Errorf("the supervisor does not answer; restart it, and it goes on from here: %w", err)
	}
	return nil
}

// Reload has the supervisor read its config again.
func (c Client) Reload(ctx context.Context) (Reloaded, error) {
	answer, err := call[Reloaded](ctx, c, http.MethodPost, reloadRoute)
	return answer, unanswered(err)
}

// RestartComponent has the supervisor end a child or a static pod, which is then started again.
func (c Client) RestartComponent(ctx context.Context, name string) error {
	return c.do(ctx, componentRoute+url.PathEscape(name))
}

// RotateCertificates has every certificate of the node replaced: now if its supervisor runs, and otherwise at its next start.
func (c Client) RotateCertificates(ctx context.Context) error {
	if c.Supervised() {
		if err := c.do(ctx, rotateRoute); !errors.Is(err, errOlderBuild) {
			return err
		}
	}
	// A supervisor of the first release looks for the stored request by itself.
	return nodestate.RequestRotation(c.Layout)
}

func (c Client) do(ctx context.Context, route string) error {
	answer, err := call[outcome](ctx, c, http.MethodPost, route)
	if err == nil && len(answer.Problems) > 0 {
		return answer.Problems
	}
	return unanswered(err)
}

func unanswered(err error) error {
	if err != nil {
		return fmt.Errorf("the supervisor does not answer; see `keelson status`: %w", err)
	}
	return nil
}

func ask[T any](ctx context.Context, c Client, method, route string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return call[T](ctx, c, method, route)
}

func call[T any](ctx context.Context, c Client, method, route string) (answer T, err error) {
	err = c.stream(ctx, method, route, func(body *json.Decoder) error { return body.Decode(&answer) })
	return answer, err
}

func (c Client) stream(ctx context.Context, method, route string, read func(*json.Decoder) error) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.Layout.ControlSocket)
	}}}
	request, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+route, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return errOlderBuild
	}
	return read(json.NewDecoder(response.Body))
}
