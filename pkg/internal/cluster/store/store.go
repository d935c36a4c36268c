// Package store owns what a cluster knows about itself, in etcd: its nodes, tokens, tombstones, shared secrets and
// cluster-wide settings. The rules are plain functions on Contents.
//
// A Store caches the decoded contents. Watch keeps the cache current, and Read checks it with a quorum. An update
// encodes and writes only the entries that it changed. Update may look at any entry, so it is repeated if any other write
// came first. UpdateNode sees one node's entry, and is repeated only if that entry changed.
package store

import (
	"context"
	"fmt"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
)

// Store reads and changes the store. It is safe for concurrent use.
type Store struct {
	db    kv.Database
	cache cache
	// loading lets concurrent readers share one load.
	loading lock
	// updating queues this process's calls of Update, which would otherwise make each other start again.
	updating lock
}

// New returns a Store for a database. It reads nothing yet.
func New(db kv.Database) *Store {
	return &Store{db: db, loading: make(lock, 1), updating: make(lock, 1)}
}

// Read returns the contents as a quorum knows them now. They are shared: the caller must not change them.
func (r *Store) Read(ctx context.Context) (*Contents, error) {
	current, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	return current.contents, nil
}

// Last returns the cached contents without asking etcd, or nil if there are none yet. They may be out of date.
func (r *Store) Last() *Contents {
	if cached := r.cache.get(); cached != nil {
		return cached.contents
	}
	return nil
}

// Update calls change on a copy of the contents, stores the difference, and returns the new contents as Read would.
// If another write comes first, change runs again on a fresh copy. change must not call Update.
func (r *Store) Update(ctx context.Context, change func(*Contents) error) (*Contents, error) {
	if err := r.updating.acquire(ctx); err != nil {
		return nil, fmt.Errorf("wait for etcd to take an earlier change: %w", err)
	}
	defer r.updating.release()
	for {
		base, err := r.read(ctx)
		if err != nil {
			return nil, err
		}
		changed := base.contents.clone()
		if err := change(changed); err != nil {
			return nil, err
		}
		values := encodeChanges(base.contents, changed, base.entries)
		if len(values) == 0 {
			return base.contents, nil
		}
		// An entry that cannot be decoded would make every server's Read fail, so it is never written.
		contents, err := base.contents.with(values)
		if err != nil {
			return nil, fmt.Errorf("the change was not stored: %w", err)
		}
		commit, err := r.db.Swap(ctx, map[string]int64{kv.GenerationKey: base.generation()}, values)
		if err != nil {
			return nil, err
		} else if commit.Generation != 0 {
			r.cache.advance(base, &snapshot{base.entries.With(commit.Entries(values)), contents})
			return contents, nil
		}
	}
}

// UpdateNode changes the entry of the node that holds a key. It does not conflict with writes to other entries.
// change may set Report, Member and Progress. Rules that span entries depend on the other fields, so those need Update.
func (r *Store) UpdateNode(ctx context.Context, keyID string, change func(*Node)) error {
	_, _, err := r.updateNode(ctx, keyID, change)
	return err
}

// updateNode also returns the contents and the node as they were before the change.
func (r *Store) updateNode(ctx context.Context, keyID string, change func(*Node)) (*Contents, Node, error) {
	for {
		base, err := r.read(ctx)
		if err != nil {
			return nil, Node{}, err
		}
		node, err := base.contents.Identify(keyID)
		if err != nil {
			return nil, Node{}, err
		}
		changed, allowed := node.clone(), node
		change(&changed)
		allowed.Report, allowed.Member, allowed.Progress = changed.Report, changed.Member, changed.Progress
		if !changed.equal(allowed) {
			return nil, Node{}, fmt.Errorf("UpdateNode may change only the report, member and progress of %s; use Update", node.Name)
		}
		if changed.equal(node) {
			return base.contents, node, nil
		}
		key := keyOf(nodeKind, node.Name)
		values := map[string][]byte{key: keepUnknown(base.entries[key].Value, encodeEntry(node), encodeEntry(changed))}
		// These two entries are all that Identify's answer depends on.
		commit, err := r.db.Swap(ctx, map[string]int64{key: base.entries[key].Revision, keyOf(tombstoneKind, keyID): 0}, values)
		if err != nil {
			return nil, Node{}, err
		} else if commit.Generation == 0 {
			// Read alone would miss an entry that was edited by hand, which leaves the generation as it is.
			if _, err := r.load(ctx, nil); err != nil {
				return nil, Node{}, err
			}
			continue
		}
		// If other writes came in between, the watch or the next Read brings them, and this one with them.
		if cached := r.cache.get(); cached.generation() == commit.Previous {
			if next, err := cached.with(commit.Entries(values)); err == nil {
				r.cache.advance(cached, next)
			}
		}
		return base.contents, node, nil
	}
}

// lock is a mutex that a caller can stop waiting for. Its capacity is 1.
type lock chan struct{}

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) release() { <-l }
