package nodestate

import (
	"errors"
	"sync"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Live holds the current record and view of a running node. The supervisor changes them only through Live. It is safe for concurrent
// use.
type Live struct {
	layout layout.Layout

	mu     sync.Mutex
	record Record
}

// NewLive starts from a record that has just been loaded or settled.
func NewLive(l layout.Layout, record Record) *Live { return &Live{layout: l, record: record} }

// Record returns the node's record.
func (n *Live) Record() Record {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.record
}

// Update changes the record, and stores it.
func (n *Live) Update(change func(*Record)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.record)
	return n.record.Save(n.layout)
}

// SaveIdentity stores the record and the node's key.
func (n *Live) SaveIdentity(key *pki.NodeKey) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return SaveIdentity(n.layout, &n.record, key)
}

// View is what the node remembers of its cluster.
func (n *Live) View() clusterinfo.View { return LoadView(n.layout) }

// SaveView stores a view, and calls apply to write the files that are derived from it. Concurrent calls never interleave.
func (n *Live) SaveView(view clusterinfo.View, apply func(clusterinfo.View) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	// Try every write even if one fails, as on a full disk: each file is useful without the others.
	errs := []error{SaveView(n.layout, view)}
	if len(view.Servers) > 1 {
		errs = append(errs, NoteSnapshot(n.layout)) // another server may save a snapshot
	}
	return errors.Join(append(errs, apply(view))...)
}
