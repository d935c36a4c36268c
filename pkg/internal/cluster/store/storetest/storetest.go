// Package storetest gives tests a registry's store in memory.
package storetest

import (
	"context"
	"maps"
	"sync"
)

// Store is a registry.Store. The zero value is empty.
type Store struct {
	mu         sync.Mutex
	values     map[string][]byte
	generation int64
}

// Generation implements registry.Store.
func (s *Store) Generation(ctx context.Context) (int64, error) {
	_, generation, err := s.Load(ctx)
	return generation, err
}

// Load implements registry.Store.
func (s *Store) Load(ctx context.Context) (map[string][]byte, int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.values), s.generation, ctx.Err()
}

// Swap implements registry.Store.
func (s *Store) Swap(ctx context.Context, generation int64, changes map[string][]byte) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if generation != s.generation || ctx.Err() != nil {
		return false, ctx.Err()
	}
	if s.generation++; s.values == nil {
		s.values = map[string][]byte{}
	}
	maps.Copy(s.values, changes)
	maps.DeleteFunc(s.values, func(_ string, value []byte) bool { return value == nil })
	return true, nil
}
