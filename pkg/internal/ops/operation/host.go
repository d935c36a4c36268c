package operation

import (
	"context"
	"errors"
	"io"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// HostFunc is the body of an operation that acts on one host, and needs no API server. It runs as root, on a server or an agent.
type HostFunc[In any] func(ctx context.Context, env HostEnv, in In) (Result, error)

// HostEnv is what such an operation works with.
type HostEnv struct {
	// Out takes its output as it goes.
	Out io.Writer
	// Layout is that of the node on this host, or the default one if there is none.
	Layout layout.NodeLayout
}

// AddOnHost registers an operation that acts on the host.
func AddOnHost[In any](r *Registrar, name, description string, tier Tier, run HostFunc[In]) {
	var body Func[In]
	if run != nil {
		body = func(ctx context.Context, env Env, in In) (Result, error) {
			host, given := ctx.Value(hostKey{}).(layout.NodeLayout)
			if !given {
				return Result{}, errors.New("this operation runs only on a node's own host")
			}
			return run(ctx, HostEnv{Out: env.Out, Layout: host}, in)
		}
	}
	faults := len(r.errs)
	if Add(r, name, description, tier, body); len(r.errs) == faults {
		r.operations[len(r.operations)-1].OnHost = true
	}
}

type hostKey struct{}

// WithHost lets the operations that are called with the context act on this host. The caller must have checked that whoever
// asks may act as its root.
func WithHost(ctx context.Context, host layout.NodeLayout) context.Context {
	return context.WithValue(ctx, hostKey{}, host)
}
