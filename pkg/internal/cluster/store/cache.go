package store

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
)

// watchLag is how long a reader waits for the watch to bring a change, before it loads the change itself.
const watchLag = 50 * time.Millisecond

// snapshot is the store at one generation. It never changes, and shares unchanged entries with its predecessor.
type snapshot struct {
	entries  kv.Entries
	contents *Contents
}

func (s *snapshot) generation() int64 { return s.entries.Generation() }

// with returns the snapshot after some changes. It decodes only the changed entries.
func (s *snapshot) with(changed kv.Entries) (*snapshot, error) {
	values := make(map[string][]byte, len(changed))
	for key, entry := range changed {
		if values[key] = entry.Value; entry.Revision != 0 && entry.Value == nil {
			values[key] = []byte{} // damaged, not deleted
		}
	}
	contents, err := s.contents.with(values)
	if err != nil {
		return nil, unreadableError{err}
	}
	return &snapshot{s.entries.With(changed), contents}, nil
}

// unreadableError means that etcd answered with an entry that this build cannot decode.
type unreadableError struct{ error }

// cache holds the latest snapshot.
type cache struct {
	// watches counts the watches that are connected.
	watches atomic.Int32

	mu     sync.Mutex
	latest *snapshot
	// replaced is closed when latest is next replaced. It is nil while nobody waits.
	replaced chan struct{}
}

func (c *cache) get() *snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest
}

// advance caches next, which was made from base, unless a newer snapshot was cached meanwhile.
// After a restore, next can have a lower generation than base.
func (c *cache) advance(base, next *snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != base && c.latest.generation() >= next.generation() {
		return
	}
	c.latest = next
	if c.replaced != nil {
		close(c.replaced)
		c.replaced = nil
	}
}

// await waits briefly for the cache to reach a generation, and returns nil if it does not. The cache must not be empty.
func (c *cache) await(ctx context.Context, generation int64) *snapshot {
	ctx, cancel := context.WithTimeout(ctx, watchLag)
	defer cancel()
	for {
		c.mu.Lock()
		if c.replaced == nil {
			c.replaced = make(chan struct{})
		}
		latest, replaced := c.latest, c.replaced
		c.mu.Unlock()
		if latest.generation() >= generation {
			return latest
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return nil
		}
	}
}

// read returns a snapshot that has every write which finished before the call.
func (r *Store) read(ctx context.Context) (*snapshot, error) {
	cached := r.cache.get()
	if cached == nil {
		return r.load(ctx, nil)
	}
	generation, err := r.db.Generation(ctx)
	switch {
	case err != nil:
		return nil, err
	case generation == cached.generation():
		return cached, nil
	case generation < cached.generation():
		// A restore has replaced the data, so a higher generation does not mean newer contents.
		return r.load(ctx, func(s *snapshot) bool { return s.generation() == generation })
	}
	if r.cache.watches.Load() > 0 {
		if current := r.cache.await(ctx, generation); current != nil {
			return current, nil
		}
	}
	return r.load(ctx, func(s *snapshot) bool { return s.generation() >= generation })
}

// load fetches the entries that differ from the cached ones, and caches the result. If current is given and accepts
// the snapshot that another caller has loaded meanwhile, load returns that snapshot instead.
func (r *Store) load(ctx context.Context, current func(*snapshot) bool) (*snapshot, error) {
	if err := r.loading.acquire(ctx); err != nil {
		return nil, fmt.Errorf("etcd does not answer: %w", err)
	}
	defer r.loading.release()
	cached := r.cache.get()
	base := cached
	if cached == nil {
		base = &snapshot{contents: empty()}
	} else if current != nil && current(cached) {
		return cached, nil
	}
	changed, err := r.db.Load(ctx, base.entries)
	if err != nil {
		return nil, err
	} else if len(changed) == 0 && cached != nil {
		return cached, nil
	}
	next, err := base.with(changed)
	if err != nil {
		return nil, err
	}
	r.cache.advance(cached, next)
	return next, nil
}
