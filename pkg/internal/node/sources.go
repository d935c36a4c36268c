package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/relay"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/stack"
	"keelson.dev/keelson/pkg/internal/stack/source"
	"keelson.dev/keelson/pkg/internal/state"
)

// How a server's manifests, charts and values reach the cluster, and what commands see of them.

func newReader(loaded *config.Loaded) *source.Reader {
	return &source.Reader{Dir: layout.New(loaded.Spec.DataDir).ManifestsDir, Config: loaded, Registries: relay.NewSource(loaded.Registries, loaded.Spec.Proxy)}
}

func (s *Survey) reader() *source.Reader { return newReader(s.Config) }

func (p *pass) publish(ctx context.Context, kind string, local []source.Local) (source.Change, error) {
	reading, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	contents, err := p.clients.roster.Registry.Read(reading)
	if err != nil {
		return source.Change{}, err
	}
	stored, err := source.List(reading, p.clients.api)
	if err != nil {
		return source.Change{}, err
	}
	server := source.Server{Name: p.record.NodeName, KeyID: p.key.ID}
	for _, node := range contents.Nodes {
		if node.Role == cluster.Server {
			server.Members = append(server.Members, node.KeyID)
		}
	}
	change := server.Merge(ctx, kind, stored, local)
	err = bounded(func(ctx context.Context) error { return change.Store(ctx, p.clients.api) })(ctx)
	return change, err
}

// publishing returns the chore for one kind of source. It acts on what two looks in a row have seen, so that a file
// that is being written, or moved away and back, is not taken for the user's wish.
func (s *supervisor) publishing(kind string) chore {
	const again, againAfterFault = time.Minute, 15 * time.Second
	var (
		reader          *source.Reader
		seen, published string
		next            time.Time
		outcome         error
	)
	noun := strings.TrimSuffix(kind, "/")
	return chore{"source-" + noun, "not all of this server's " + noun + " are in use", health.Warning, "stacks", time.Second, func(ctx context.Context, p *pass) error {
		if reader == nil || reader.Config != p.Config {
			reader, next = p.reader(), time.Time{}
		}
		local, skipped, err := reader.Read(kind)
		if err != nil {
			return err
		}
		var sum strings.Builder
		for _, l := range local {
			fmt.Fprintln(&sum, l.Name, l.Digest)
		}
		before := seen
		if seen = fmt.Sprint(&sum, skipped); seen != before || seen == published && time.Now().Before(next) {
			return outcome
		}
		change, err := p.publish(ctx, kind, local)
		if err != nil && p.reachOwnAPI(ctx) != nil { // which shows as its own failure
			return outcome
		} else if err != nil {
			return err
		}
		if published, next = seen, time.Now().Add(again); len(change.Faults) > 0 {
			next = time.Now().Add(againAfterFault)
		}
		for _, remark := range slices.Concat(skipped, change.Overruled) {
			change.Faults = append(change.Faults, errors.New(remark))
		}
		outcome = errors.Join(change.Faults...)
		return outcome
	}}
}

// Wishes is what a config, and the files that it names, ask a cluster to hold.
type Wishes struct {
	Input render.Input
	Units []stack.Unit
	// Faults are those of the sources that cannot be had.
	Faults []error
}

// WishesOf goes by the config alone, as for a new cluster, and needs no node.
func WishesOf(ctx context.Context, build Build, loaded *config.Loaded) (Wishes, error) {
	return wishes(ctx, loaded, source.Server{}, nil, render.Input{
		Config: loaded.Spec, Layout: layout.New(loaded.Spec.DataDir), Node: render.Node{Role: cluster.Server, Fixed: state.FixedBy(loaded.Spec)},
		Build: build.Info, Stacks: build.Stacks, Profiles: build.Profiles, Payload: build.payloadFile,
	})
}

// Wishes lays a server's own sources over those that its cluster has.
func (s *Survey) Wishes(ctx context.Context, stored []source.Source) (Wishes, error) {
	desired, err := s.Render()
	if err != nil {
		return Wishes{}, err
	}
	server := source.Server{Name: s.record.NodeName, KeyID: s.key.ID}
	for _, other := range stored {
		for id := range other.Holders {
			server.Members = append(server.Members, id)
		}
	}
	return wishes(ctx, s.Config, server, stored, desired.input)
}

func wishes(ctx context.Context, loaded *config.Loaded, server source.Server, sources []source.Source, input render.Input) (Wishes, error) {
	w := Wishes{Input: input}
	for _, kind := range source.Kinds() {
		local, _, err := newReader(loaded).Read(kind)
		if err != nil && !errors.Is(err, source.ErrNoDir) {
			return w, err
		}
		change := server.Merge(ctx, kind, sources, local)
		sources, w.Faults = change.Result, append(w.Faults, change.Faults...)
	}
	w.Units = stack.Units(input, sources)
	return w, nil
}
