// Package kv is the contract between the cluster's store and the database that holds it: keys, values and revisions.
// Package etcd implements it for a cluster, and package storetest in memory.
package kv

import (
	"context"
	"maps"
)

// GenerationKey is written by every change, so its revision identifies one state of the whole store. That revision is
// the store's generation. Every build that shares the database relies on this, so no write may leave the key out.
const GenerationKey = "generation"

// Entry is a stored value, with the revision that last wrote it. The zero Entry stands for a key that does not exist.
type Entry struct {
	Value    []byte
	Revision int64
}

// Entries holds entries by key: all of the store's, or the ones that changed.
type Entries map[string]Entry

// Generation returns the revision of GenerationKey, or 0 if the key is not among the entries.
func (e Entries) Generation() int64 { return e[GenerationKey].Revision }

// With returns a copy of the entries with changes applied.
func (e Entries) With(changed Entries) Entries {
	all := maps.Clone(e)
	if all == nil {
		all = Entries{}
	}
	for key, entry := range changed {
		if entry.Revision == 0 {
			delete(all, key)
		} else {
			all[key] = entry
		}
	}
	return all
}

// Commit is the outcome of a Swap. It is zero if the expected revisions did not match.
type Commit struct {
	// Previous is the generation just before the write, and Generation is the revision of the write.
	Previous, Generation int64
}

// Entries returns the entries that changed when the commit wrote these values.
func (c Commit) Entries(values map[string][]byte) Entries {
	changed := Entries{GenerationKey: {Revision: c.Generation}}
	for key, value := range values {
		if value == nil {
			changed[key] = Entry{}
		} else {
			changed[key] = Entry{Value: value, Revision: c.Generation}
		}
	}
	return changed
}

// Database holds the store's entries.
type Database interface {
	// Generation returns the current generation, or 0 for an empty store. It fails without a quorum.
	Generation(ctx context.Context) (int64, error)
	// Load returns the entries whose revision differs from the one in known, all as of one moment.
	// A known key that no longer exists gets the zero Entry.
	Load(ctx context.Context, known Entries) (Entries, error)
	// Swap writes the values and GenerationKey in one transaction, if each key in expect still has that revision.
	// A nil value deletes its key. An expected revision of 0 means that the key must not exist.
	Swap(ctx context.Context, expect map[string]int64, values map[string][]byte) (Commit, error)
	// Watch starts a watch that lasts until ctx ends. Each call of next waits for the changes after the ones that it
	// returned before, and never returns part of a transaction. An error from next means that the watch is broken.
	Watch(ctx context.Context) (next func() (Entries, error), err error)
}
