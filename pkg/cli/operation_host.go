package cli

import (
	"context"

	"keelson.dev/keelson/pkg/internal/ops/operation"
)

// HostEnv is what an operation on the host works with: Out takes its output, and Layout has the node's paths.
type HostEnv = operation.HostEnv

// AddHostOperation registers an operation that acts on one host alone, as root, and needs no API server.
//
// Its command runs on a server or an agent. The dashboard runs it on the server that serves the page, and asks for the rights of a
// cluster's administrator if it is destructive. `keelson mcp` offers it only to root on a node, and only without a kubeconfig.
func AddHostOperation[In any](r *Registrar, name, description string, tier Tier, run func(context.Context, HostEnv, In) (NodeResult, error)) {
	operation.AddOnHost(r, name, description, tier, run)
}
