package store

import (
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Shared is something that every server must have before any uses it: a profile's secret, or the keyring.
type Shared struct {
	// Sealed is the content, which only a server can open.
	Sealed []byte `json:"sealed"`
	// Holders lists the key ids of the servers that have this content.
	Holders []string `json:"holders,omitempty"`
	// Live is set on a secret for good, once all servers have held it.
	Live bool `json:"live,omitempty"`
	// Revision is the keyring's own, and Stage how far its rotation has come.
	Revision int    `json:"revision,omitempty"`
	Stage    string `json:"stage,omitempty"`
}

// HeldBy returns the entry with one more holder.
func (s Shared) HeldBy(keyID string) Shared {
	if !slices.Contains(s.Holders, keyID) {
		s.Holders = append(slices.Clone(s.Holders), keyID)
	}
	return s
}

// Lacking names the servers that do not hold an entry. One that is joining counts.
func (c *Contents) Lacking(entry Shared) []string {
	names := []string{}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		if node := c.Nodes[name]; node.Role == clusterinfo.Server && !node.Former && !slices.Contains(entry.Holders, node.KeyID) {
			names = append(names, name)
		}
	}
	return names
}
