package node

import (
	"context"
	"os"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// How a server's manifests, charts and values reach the cluster.

func publish(ctx context.Context, r *run, kind string, atOnce bool) (unused, err error) {
	from := source.Origin{Config: r.in.Config, API: r.clients.api, Identify: func(ctx context.Context) (source.Server, error) { return asSourceServer(ctx, r) }}
	// `keelson stack apply` writes that file.
	if info, err := os.Stat(r.in.Layout.Brought); err == nil {
		from.BroughtChanged = info.ModTime()
	}
	return r.shared.publishers.Publish(ctx, kind, from, atOnce)
}

func asSourceServer(ctx context.Context, r *run) (source.Server, error) {
	server := source.Server{Name: r.in.Record.NodeName, KeyID: r.in.Key.ID}
	contents, err := r.clients.cluster.Store.Read(ctx)
	if err != nil {
		return server, err
	}
	server.Brought, _ = nodestate.LoadNote[map[string]string](r.in.Layout.Brought)
	for _, node := range contents.Nodes {
		if node.Role == clusterinfo.Server && !node.Former {
			server.Members = append(server.Members, node.KeyID)
		}
	}
	return server, nil
}

// publishingTasks returns a task for each kind of source.
func publishingTasks() (all []task) {
	for _, kind := range source.Kinds() {
		noun := strings.TrimSuffix(kind, "/")
		all = append(all, task{
			code: health.SourceCode(kind), severity: health.Warning, failure: "not all of this server's " + noun + " are in use", after: stepStacks, every: time.Second,
			sync: func(ctx context.Context, r *run) error {
				unused, err := publish(ctx, r, kind, false)
				// The API server's health check reports its own failure.
				if err != nil && r.runner.ReachOwnAPI(ctx) == nil {
					return err
				}
				return unused
			},
		})
	}
	return all
}
