package nodestate

import (
	"errors"
	"sync"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Live is the record and the view of a running node, as they are now. A supervisor changes them only through it.
// It is safe for concurrent use.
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

// SaveView stores a view, and calls apply to write the files that follow from it. Two views never interleave.
func (n *Live) SaveView(view clusterinfo.View, apply func(clusterinfo.View) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	// Each is of use without the others, as on a full disk.
	errs := []error{SaveView(n.layout, view)}
	if len(view.Servers) > 1 {
		errs = append(errs, NoteSnapshot(n.layout)) // another server may save one
	}
	return errors.Join(append(errs, apply(view))...)
}
