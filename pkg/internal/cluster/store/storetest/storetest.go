// Package storetest gives tests an in-memory database for the cluster's store.
package storetest

import (
	"context"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
)

// Database is a kv.Database. The zero value is empty.
type Database struct {
	mu      sync.Mutex
	entries kv.Entries
	// upcoming is the next write. It is nil until the first watch starts.
	upcoming *write
}

// write is a link in the list that watches follow. Its other fields are set when done is closed.
type write struct {
	done    chan struct{}
	changed kv.Entries
	next    *write
}

// Generation implements kv.Database.
func (s *Database) Generation(ctx context.Context) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries.Generation(), ctx.Err()
}

// Load implements kv.Database.
func (s *Database) Load(ctx context.Context, known kv.Entries) (kv.Entries, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := kv.Entries{}
	for _, entries := range []kv.Entries{known, s.entries} {
		for key := range entries {
			if known[key].Revision != s.entries[key].Revision {
				changed[key] = s.entries[key]
			}
		}
	}
	return changed, ctx.Err()
}

// Swap implements kv.Database.
func (s *Database) Swap(ctx context.Context, expect map[string]int64, values map[string][]byte) (kv.Commit, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return kv.Commit{}, err
	}
	for key, revision := range expect {
		if s.entries[key].Revision != revision {
			return kv.Commit{}, nil
		}
	}
	commit := kv.Commit{Previous: s.entries.Generation(), Generation: s.entries.Generation() + 1}
	changed := commit.Entries(values)
	s.entries = s.entries.With(changed)
	if w := s.upcoming; w != nil {
		s.upcoming = &write{done: make(chan struct{})}
		w.changed, w.next = changed, s.upcoming
		close(w.done)
	}
	return commit, nil
}

// Watch implements kv.Database.
func (s *Database) Watch(ctx context.Context) (func() (kv.Entries, error), error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upcoming == nil {
		s.upcoming = &write{done: make(chan struct{})}
	}
	awaited := s.upcoming
	return func() (changed kv.Entries, err error) {
		select {
		case <-awaited.done:
			changed, awaited = awaited.changed, awaited.next
			return changed, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}, ctx.Err()
}
