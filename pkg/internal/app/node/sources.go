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

// noteBrought remembers the sources that a host has before it is a server of the cluster. They override nothing there.
func (s *Survey) noteBrought() error {
	brought := source.NewReader(s.Config).Digests()
	if len(brought) == 0 {
		return nil
	}
	return nodestate.SaveNote(s.Layout.Brought, brought)
}

func (p *pass) publish(ctx context.Context, kind string, atOnce bool) (unused, err error) {
	from := source.Origin{Config: p.Config, API: p.clients.api, Identify: p.asSourceServer}
	// `keelson stack apply` writes that file.
	if info, err := os.Stat(p.Layout.Brought); err == nil {
		from.BroughtChanged = info.ModTime()
	}
	return p.publishers.Publish(ctx, kind, from, atOnce)
}

func (p *pass) asSourceServer(ctx context.Context) (source.Server, error) {
	server := source.Server{Name: p.record.NodeName, KeyID: p.key.ID}
	contents, err := p.clients.roster.Registry.Read(ctx)
	if err != nil {
		return server, err
	}
	server.Brought, _ = nodestate.LoadNote[map[string]string](p.Layout.Brought)
	for _, node := range contents.Nodes {
		if node.Role == clusterinfo.Server && !node.Former {
			server.Members = append(server.Members, node.KeyID)
		}
	}
	return server, nil
}

// publishing returns the chore for one kind of source.
func publishing(kind string) chore {
	noun := strings.TrimSuffix(kind, "/")
	return chore{"source-" + noun, "not all of this server's " + noun + " are in use", health.Warning, "stacks", time.Second, func(ctx context.Context, p *pass) error {
		unused, err := p.publish(ctx, kind, false)
		// A failure of the API server shows as its own.
		if err != nil && p.reachOwnAPI(ctx) == nil {
			return err
		}
		return unused
	}}
}

// CheckSources warns of the manifests and local charts that a server could not use. A start does not wait for this.
func (s *Survey) CheckSources(ctx context.Context) (problems health.Problems) {
	if !s.isServer() {
		return nil
	}
	faults := source.NewReader(s.Config).Faults(ctx)
	for _, kind := range source.Kinds() {
		for _, fault := range faults[kind] {
			problems = append(problems, health.Problem{Code: "source-" + strings.TrimSuffix(kind, "/"), Severity: health.Warning, Message: fault.Error()})
		}
	}
	return problems
}
