package store

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Contents is everything that the store holds. A new field needs a line in kinds. A map or a slice needs one in clone too, and a map one in empty.
type Contents struct {
	Settings clusterinfo.Settings
	// Nodes is keyed by name, Tombstones by key id, and Tokens by token id.
	Nodes      map[string]Node
	Tombstones map[string]Tombstone
	Tokens     map[string]Token
	// SignIns holds the dashboard's sign-ins, by id.
	SignIns map[string]SignIn
	// Secrets holds the profiles' shared secrets, by name. Keyring is empty until the encryption keys first change.
	Secrets map[string]Shared
	Keyring Shared
	// DeletedSecrets says when a person deleted each secret.
	DeletedSecrets map[string]time.Time
	// RestartLock is the restart lock: it names the server that is restarting, while the others wait.
	RestartLock string
	// Epoch is 0 until the cluster is restored.
	Epoch   int64
	Lineage Lineage
	// Halt is set when a change of the settings has broken a server.
	Halt clusterinfo.Halt
	// Rollout is the latest upgrade of the whole cluster, if there has been one.
	Rollout Rollout
	// NodeSettings holds the sealed revisions that nodes have or are given, and SettingHalts those that have broken a node. Both are
	// keyed by SettingKey. Assignments is keyed by the node's name.
	NodeSettings map[string][]byte
	SettingHalts map[string]SettingHalt
	Assignments  map[string]Assignment

	derived *derived
}

// derived holds values that are computed at most once for contents that no longer change.
type derived struct {
	// from tells those contents from a copy of the struct, which its holder may change.
	from       *Contents
	view       func() clusterinfo.View
	namesByKey func() map[string]string
}

// freeze makes View and Identify cheap. Nothing may change the contents afterwards.
func (c *Contents) freeze() {
	c.derived = &derived{from: c, view: sync.OnceValue(c.computeView), namesByKey: sync.OnceValue(func() map[string]string {
		names := make(map[string]string, len(c.Nodes))
		for name, node := range c.Nodes {
			names[node.KeyID] = name
		}
		return names
	})}
}

func (c *Contents) frozen() bool { return c.derived != nil && c.derived.from == c }

// nodeWithKey returns the node that holds a key.
func (c *Contents) nodeWithKey(keyID string) (Node, bool) {
	if c.frozen() {
		if name, found := c.derived.namesByKey()[keyID]; found {
			return c.Nodes[name], true
		}
		return Node{}, false
	}
	for _, node := range c.Nodes {
		if node.KeyID == keyID {
			return node, true
		}
	}
	return Node{}, false
}

// Refusal is the error by which a rule rejects a request.
type Refusal struct {
	health.Problem
	// Temporary is set if the same request may succeed later.
	Temporary bool
}

func (r *Refusal) Error() string {
	if r.Fix == "" {
		return r.Message
	}
	return r.Message + "; " + r.Fix
}

// Refuse returns a permanent refusal: repeating the request will not help.
func Refuse(code health.Code, fix, format string, args ...any) *Refusal {
	return &Refusal{Problem: health.Problem{Code: code, Severity: health.Error, Message: fmt.Sprintf(format, args...), Fix: fix}}
}

// View returns the summary of the contents that a server keeps on its disk.
func (c *Contents) View() clusterinfo.View {
	if !c.frozen() {
		return c.computeView()
	}
	// The caller may sort or filter the lists.
	view := c.derived.view()
	view.Servers, view.Away, view.Secrets = slices.Clone(view.Servers), slices.Clone(view.Away), slices.Clone(view.Secrets)
	view.Tombstones, view.Members, view.RevokedTokens = slices.Clone(view.Tombstones), slices.Clone(view.Members), slices.Clone(view.RevokedTokens)
	return view
}

func (c *Contents) computeView() clusterinfo.View {
	view := clusterinfo.View{Settings: c.Settings, Tombstones: slices.Sorted(maps.Keys(c.Tombstones)), Keyring: c.Keyring.Revision, RestartLock: c.RestartLock}
	view.Epoch, view.Lineage, view.Upgrading = c.Epoch, c.Lineage.Lineage, c.Rollout.Moves()
	view.RevokedTokens = c.revokedForGood()
	if _, stays := c.Nodes[c.Halt.Server]; stays && maps.Equal(c.Halt.Settings, c.Settings) {
		view.Halt = c.Halt
	}
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		if c.Secrets[name].Live {
			view.Secrets = append(view.Secrets, name)
		}
	}
	if c.Epoch != 0 {
		for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
			view.Members = append(view.Members, c.Nodes[name].KeyID)
		}
	}
	// Parsing versions is slow, and most nodes run the same build.
	type roleAndBuild struct {
		role  clusterinfo.Role
		build clusterinfo.Build
	}
	counted := map[roleAndBuild]bool{}
	for name, node := range c.Nodes {
		if node.Former {
			continue
		}
		if runs := (roleAndBuild{node.Role, node.Runs}); !counted[runs] {
			counted[runs], view.Skew = true, view.Skew.With(node.Role, node.Runs)
		}
		peer := clusterinfo.Peer{Name: name, Address: node.Addresses[0], Declared: node.Declared, Missing: node.Missing}
		if node.Away {
			view.Away = append(view.Away, peer)
		} else if node.Role == clusterinfo.Server {
			view.Servers = append(view.Servers, peer)
		}
	}
	byName := func(a, b clusterinfo.Peer) int { return cmp.Compare(a.Name, b.Name) }
	slices.SortFunc(view.Servers, byName)
	slices.SortFunc(view.Away, byName)
	return view
}

// Sweep deletes up to 100 tokens and tombstones that can no longer matter, and reports whether it deleted any.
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
		// Only the tombstone shows that a server's token was used, so the token must go with it.
		if used := c.Tokens[t.Node.JoinedWith]; due && used.Role == clusterinfo.Server && !used.Chosen() {
			delete(c.Tokens, used.ID)
		}
		return due
	})
	return swept > 0
}
