// Package store owns what a cluster knows of itself, in etcd: its nodes, its tokens, its tombstones, its
// shared secrets and its cluster-wide settings. Every change is one transaction over all of it, so its rules are plain
// functions on Contents.
package store

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Store is where a registry is kept.
type Store interface {
	Generation(ctx context.Context) (int64, error)
	Load(ctx context.Context) (values map[string][]byte, generation int64, err error)
	Swap(ctx context.Context, generation int64, changes map[string][]byte) (swapped bool, err error)
}

// Contents is all that a registry holds.
type Contents struct {
	Settings clusterinfo.Settings
	// Nodes are by name, Tombstones by key id, and Tokens by id.
	Nodes      map[string]Node
	Tombstones map[string]Tombstone
	Tokens     map[string]Token
	// SignIns are the dashboard's, by id.
	SignIns map[string]SignIn
	// Secrets are those of profiles, by name. Keyring is empty until the first one changes.
	Secrets map[string]Shared
	Keyring Shared
	// Turn names the server that is restarting for a change of settings, while the others wait.
	Turn string
	// Epoch is 0 until the cluster is restored.
	Epoch   int64
	Lineage Lineage
	// Halt is set when a change of the settings has broken a server.
	Halt clusterinfo.Halt
	// Rollout is the latest upgrade of the whole cluster, if there has been one.
	Rollout Rollout
}

// Refusal is a rule's answer to a request.
type Refusal struct {
	health.Problem
	// Passing is set if the same request may succeed later.
	Passing bool
}

func (r *Refusal) Error() string { return r.Message + "; " + r.Fix }

// Refuse makes a refusal for good.
func Refuse(code, fix, format string, args ...any) *Refusal {
	return &Refusal{Problem: health.Problem{Code: code, Severity: health.Error, Message: fmt.Sprintf(format, args...), Fix: fix}}
}

// Registry reads and changes one. It is safe for concurrent use.
type Registry struct {
	store  Store
	latest atomic.Pointer[snapshot]
}

type snapshot struct {
	generation int64
	contents   *Contents
	stored     map[string][]byte
}

// New returns the registry in a store.
func New(store Store) *Registry { return &Registry{store: store} }

// Read returns the contents as a quorum knows them now. The caller must not change them.
func (r *Registry) Read(ctx context.Context) (*Contents, error) {
	generation, err := r.store.Generation(ctx)
	if err != nil {
		return nil, err
	}
	if latest := r.latest.Load(); latest != nil && latest.generation == generation {
		return latest.contents, nil
	}
	loaded, err := r.load(ctx)
	if err == nil {
		r.latest.Store(&loaded)
	}
	return loaded.contents, err
}

// Last returns what Read last did, or nil.
func (r *Registry) Last() *Contents {
	if latest := r.latest.Load(); latest != nil {
		return latest.contents
	}
	return nil
}

func (r *Registry) load(ctx context.Context) (snapshot, error) {
	values, generation, err := r.store.Load(ctx)
	if err != nil {
		return snapshot{}, err
	}
	contents, err := Decode(values)
	return snapshot{generation, contents, values}, err
}

// Update stores what change makes of the contents, and returns that. If another update comes first, change runs again.
func (r *Registry) Update(ctx context.Context, change func(*Contents) error) (*Contents, error) {
	for {
		loaded, err := r.load(ctx)
		if err != nil {
			return nil, err
		}
		before := encode(loaded.contents)
		if err := change(loaded.contents); err != nil {
			return nil, err
		}
		changes := encode(loaded.contents)
		for key, was := range before {
			if now, kept := changes[key]; !kept {
				changes[key] = nil
			} else if bytes.Equal(now, was) {
				delete(changes, key)
			} else {
				changes[key] = keepUnknown(loaded.stored[key], was, now)
			}
		}
		if len(changes) == 0 {
			return loaded.contents, nil
		}
		if swapped, err := r.store.Swap(ctx, loaded.generation, changes); swapped || err != nil {
			return loaded.contents, err
		}
	}
}

// View is what a server remembers of the contents.
func (c *Contents) View() clusterinfo.View {
	view := clusterinfo.View{Settings: c.Settings, Tombstones: slices.Sorted(maps.Keys(c.Tombstones)), Keyring: c.Keyring.Revision, Turn: c.Turn}
	view.Epoch, view.Lineage, view.Upgrading = c.Epoch, c.Lineage.Lineage, c.Rollout.Phase == Running
	view.RevokedTokens = c.revokedForGood()
	if _, stays := c.Nodes[c.Halt.Server]; stays && maps.Equal(c.Halt.Settings, c.Settings) {
		view.Halt = c.Halt
	}
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		if c.Secrets[name].Live {
			view.Secrets = append(view.Secrets, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		node := c.Nodes[name]
		if c.Epoch != 0 {
			view.Members = append(view.Members, node.KeyID)
		}
		if node.Former {
			continue
		}
		peer := clusterinfo.Peer{Name: name, Address: node.Addresses[0], Declared: node.Declared, Missing: node.Missing}
		if view.Skew = view.Skew.With(node.Role, node.Runs); node.Away {
			view.Away = append(view.Away, peer)
		} else if node.Role == clusterinfo.Server {
			view.Servers = append(view.Servers, peer)
		}
	}
	return view
}

// Sweep forgets some of the tokens and tombstones that can no longer matter, and reports whether there were any.
func (c *Contents) Sweep(now time.Time) bool {
	// An expired token is kept for a while, so that its user is told why it fails.
	const grace, perTransaction = 30 * 24 * time.Hour, 100
	swept := 0
	sweep := func(over time.Time) bool {
		due := !over.IsZero() && now.Sub(over) > grace && swept < perTransaction
		if due {
			swept++
		}
		return due
	}
	maps.DeleteFunc(c.Tokens, func(_ string, t Token) bool { return sweep(t.Expires) })
	maps.DeleteFunc(c.Tombstones, func(_ string, t Tombstone) bool {
		due := t.Finished && sweep(t.Removed.Add(pki.LeafLifetime))
		// The tombstone is what shows that a server's token has been used.
		if used := c.Tokens[t.Node.JoinedWith]; due && used.Role == clusterinfo.Server && !used.Chosen() {
			delete(c.Tokens, used.ID)
		}
		return due
	})
	return swept > 0
}
