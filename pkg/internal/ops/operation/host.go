package operation

import (
	"context"
	"errors"
	"io"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// HostFunc is the body of an operation that acts on one host, and needs no API server. It runs as root, on a server or an agent.
type HostFunc[In any] func(ctx context.Context, env HostEnv, in In) (Result, error)

// HostEnv is what an operation on a host works with.
type HostEnv struct {
	// Out receives the operation's output as it is produced.
	Out io.Writer
	// Layout holds the paths of the node on this host, or the default paths if there is no node.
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

// WithHost returns a context in which operations may act on this host. The caller must have checked that the user may act as root on
// the host.
func WithHost(ctx context.Context, host layout.NodeLayout) context.Context {
	return context.WithValue(ctx, hostKey{}, host)
}
