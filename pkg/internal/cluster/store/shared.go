package store

import (
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Shared is a profile's secret, or the keyring. Every server must have it before any server uses it.
type Shared struct {
	// Sealed is the content, encrypted so that only servers can read it.
	Sealed []byte `json:"sealed"`
	// Holders lists the key ids of the servers that have this content.
	Holders []string `json:"holders,omitempty"`
	// Live is set on a secret once all servers hold it, and is never cleared.
	Live bool `json:"live,omitempty"`
	// Only the keyring has a Revision, and the Stage of its rotation.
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

// Lacking names the servers that do not hold an entry. It includes servers that are still joining.
func (c *Contents) Lacking(entry Shared) []string {
	names := []string{}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		if node := c.Nodes[name]; node.Role == clusterinfo.Server && !node.Former && !slices.Contains(entry.Holders, node.KeyID) {
			names = append(names, name)
		}
	}
	return names
}

// SecretDeleted reports whether a person has deleted a secret, and no build has minted another of that name since.
func (c *Contents) SecretDeleted(name string) bool {
	_, deleted := c.DeletedSecrets[name]
	_, exists := c.Secrets[name]
	return deleted && !exists
}
