package source

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
)

// NewReader returns the reader of a server with this config.
func NewReader(loaded *config.Loaded) *Reader {
	return &Reader{Dir: layout.New(loaded.Spec.DataDir).ManifestsDir, Config: loaded, Registries: registryproxy.NewSource(loaded.Registries, loaded.Spec.Proxy)}
}

// Digests returns the digest of each source that can be listed, by name.
func (r *Reader) Digests() map[string]string {
	digests := map[string]string{}
	for _, kind := range Kinds() {
		listing, _ := r.Read(kind) // what cannot be listed is not published either
		for _, own := range listing.Local {
			digests[own.Name] = own.Digest
		}
	}
	return digests
}

// Origin is the server that publishes.
type Origin struct {
	Config *config.Loaded
	API    kubernetes.Interface
	// Identify is called only when there is something to publish.
	Identify func(context.Context) (Server, error)
	// BroughtChanged is when Server.Brought last changed.
	BroughtChanged time.Time
}

// Publishers give a server's sources to the cluster, by kind. They outlive reloads, because only a publisher that has seen a
// source go may remove it.
type Publishers map[string]*publisher

type publisher struct {
	// faulty is set while one of its sources cannot be read or stored, or is still being fetched.
	faulty atomic.Bool

	mu     sync.Mutex
	reader *Reader
	watch  Watch
	// seen is the last listing, and published is the last listing that the cluster was given.
	seen, published string
	next            time.Time
	unused          error
}

// NewPublishers returns the publishers for a supervisor that has just started.
func NewPublishers() Publishers {
	all := Publishers{}
	for _, kind := range Kinds() {
		all[kind] = &publisher{watch: Watch{Kind: kind}}
	}
	return all
}

// Publish looks at the sources of one kind. Unless atOnce is set, it acts only on what two listings in a row agree on, so that it
// never publishes a half-written file. unused says which sources are not in use, and err why the cluster could not be updated.
func (all Publishers) Publish(ctx context.Context, kind string, from Origin, atOnce bool) (unused, err error) {
	p := all[kind]
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reader == nil || p.reader.Config != from.Config {
		p.reader, p.next = NewReader(from.Config), time.Time{}
	}
	listing, err := p.reader.Read(kind)
	if err != nil {
		p.faulty.Store(true)
		p.published = ""
		return err, nil
	}
	p.watch.Look(time.Now(), listing, slices.ContainsFunc(slices.Collect(maps.Values(all)), func(other *publisher) bool { return other.faulty.Load() }))
	before := p.seen
	p.seen = p.watch.String() + from.BroughtChanged.String()
	if atOnce || p.seen == before && (p.seen != p.published || !time.Now().Before(p.next)) {
		err = p.publish(ctx, from, listing)
	}
	return p.unused, err
}

func (p *publisher) publish(ctx context.Context, from Origin, listing Listing) error {
	const again, againAfterFault, requestTimeout = time.Minute, 15 * time.Second, 30 * time.Second
	if p.seen != p.published {
		p.faulty.Store(true)
	}
	reading, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	server, err := from.Identify(reading)
	if err != nil {
		return err
	}
	stored, err := List(reading, from.API)
	if err != nil {
		return err
	}
	change := server.Merge(ctx, p.watch.Kind, stored, listing.Local, &p.watch)
	storing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := change.Store(storing, from.API); err != nil {
		return err
	}
	p.watch.Stored(change.Sound)
	p.faulty.Store(len(change.Faults) > 0)
	if p.published, p.next = p.seen, time.Now().Add(again); len(change.Faults) > 0 {
		p.next = time.Now().Add(againAfterFault)
	}
	for _, remark := range slices.Concat(listing.Skipped, change.Unused) {
		change.Faults = append(change.Faults, errors.New(remark))
	}
	p.unused = errors.Join(change.Faults...)
	return nil
}
