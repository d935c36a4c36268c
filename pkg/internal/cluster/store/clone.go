package store

import (
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Update copies the contents and compares them afterwards. Both are written out here because reflection or JSON would
// take many times as long with a thousand nodes. TestAChangeToAnyFieldIsStored fails if a field is missing.

// clone returns a copy that shares no map or slice with c.
func (c *Contents) clone() *Contents {
	clone := *c
	clone.derived = nil
	clone.Settings, clone.Tokens, clone.DeletedSecrets = maps.Clone(c.Settings), maps.Clone(c.Tokens), maps.Clone(c.DeletedSecrets)
	clone.Nodes = cloneValues(c.Nodes, Node.clone)
	clone.Tombstones = cloneValues(c.Tombstones, func(t Tombstone) Tombstone { t.Node = t.Node.clone(); return t })
	clone.SignIns = cloneValues(c.SignIns, func(s SignIn) SignIn { s.Groups = slices.Clone(s.Groups); return s })
	clone.Secrets, clone.Keyring = cloneValues(c.Secrets, Shared.clone), c.Keyring.clone()
	clone.NodeSettings, clone.SettingHalts = cloneValues(c.NodeSettings, slices.Clone), maps.Clone(c.SettingHalts)
	clone.Assignments = cloneValues(c.Assignments, Assignment.clone)
	clone.Halt.Settings, clone.Rollout.Active = maps.Clone(c.Halt.Settings), maps.Clone(c.Rollout.Active)
	clone.Lineage.Pending, clone.Lineage.History = cloneRestore(c.Lineage.Pending), slices.Clone(c.Lineage.History)
	for i, restore := range clone.Lineage.History {
		clone.Lineage.History[i] = cloneRestore(restore)
	}
	return &clone
}

func cloneValues[T any](values map[string]T, clone func(T) T) map[string]T {
	clones := make(map[string]T, len(values))
	for name, value := range values {
		clones[name] = clone(value)
	}
	return clones
}

func cloneRestore(r clusterinfo.Restore) clusterinfo.Restore {
	r.Peers = slices.Clone(r.Peers)
	for i, peer := range r.Peers {
		r.Peers[i].Declared, r.Peers[i].Missing = maps.Clone(peer.Declared), slices.Clone(peer.Missing)
	}
	return r
}

func (s Shared) clone() Shared {
	s.Sealed, s.Holders = slices.Clone(s.Sealed), slices.Clone(s.Holders)
	return s
}

func (n Node) clone() Node {
	n.Addresses, n.SANs, n.Declared = slices.Clone(n.Addresses), slices.Clone(n.SANs), maps.Clone(n.Declared)
	n.Missing, n.Tokens = slices.Clone(n.Missing), slices.Clone(n.Tokens)
	return n
}

func (n Node) equal(o Node) bool {
	return n.Name == o.Name && n.Role == o.Role && n.KeyID == o.KeyID && slices.Equal(n.Addresses, o.Addresses) &&
		n.Joined.Equal(o.Joined) && n.JoinedWith == o.JoinedWith && n.Report == o.Report &&
		n.Member == o.Member && n.Away == o.Away && n.Former == o.Former && n.Progress == o.Progress &&
		slices.Equal(n.SANs, o.SANs) && maps.Equal(n.Declared, o.Declared) && slices.Equal(n.Missing, o.Missing) && slices.Equal(n.Tokens, o.Tokens)
}

func (t Tombstone) equal(o Tombstone) bool {
	return t.Node.equal(o.Node) && t.Removed.Equal(o.Removed) && t.Finished == o.Finished
}
