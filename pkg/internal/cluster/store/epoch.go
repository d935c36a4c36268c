package store

import (
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Reopen adapts restored contents to a cluster whose only etcd member is the server own. view comes with the restore.
// It has the cluster's lineage, and the nodes and tokens that are known to have been removed since the snapshot.
func (c *Contents) Reopen(epoch int64, own Node, view clusterinfo.View, now time.Time) {
	foreign := c.Lineage.Branch != view.Branch
	c.Epoch, c.RestartLock, c.Rollout, c.Halt = epoch, "", Rollout{}, clusterinfo.Halt{}
	c.Lineage = Lineage{Lineage: view.Lineage, FormerAddresses: foreign || c.Lineage.FormerAddresses}
	if c.Lineage.History = slices.Clone(view.History); len(view.History) > 0 {
		c.Lineage.History[len(view.History)-1].Started = now
	}
	for id, tombstone := range c.Tombstones {
		// Finishing the removal of a node with this server's name would delete this server's Node object.
		tombstone.Node.Member, tombstone.Finished = 0, tombstone.Finished || tombstone.Node.Name == own.Name
		c.Tombstones[id] = tombstone
	}
	for name, node := range c.Nodes {
		node.Member, node.Away = 0, node.Role == clusterinfo.Server
		node.Former = node.Away && (foreign || node.Former)
		c.Nodes[name] = node
		if node.KeyID != own.KeyID && (name == own.Name || shares(node.Addresses, own.Addresses)) {
			delete(c.Nodes, name)
			c.Tombstones[node.KeyID] = Tombstone{Node: node, Removed: now, Finished: name == own.Name}
		}
	}
	c.endTokens()
	c.KeepRevoked(view, own.KeyID, now)
}

// KeepRevoked repeats the removals and revocations that a restore has undone, as the server with this key remembers them.
// It skips servers that have the restored data, because only `keelson node remove` can take them out of etcd.
func (c *Contents) KeepRevoked(remembered clusterinfo.View, keyID string, now time.Time) {
	for _, id := range remembered.Tombstones {
		_, revoked := c.Tombstones[id]
		switch node, err := c.Identify(id); {
		case revoked || id == keyID:
		case err != nil:
			c.Tombstones[id] = Tombstone{Node: Node{KeyID: id}, Removed: now, Finished: true}
		case node.Role == clusterinfo.Agent || node.Away:
			c.RevokeNode(node, now)
		}
	}
	for _, id := range remembered.RevokedTokens {
		t, known := c.Tokens[id]
		if !known {
			t = Token{ID: id, Created: now, Description: "revoked before a restore"}
		}
		t.Revoked = true
		c.Tokens[id] = t
	}
}

// Lineage is the cluster's history of restores, and the work that remains after the latest restore.
type Lineage struct {
	clusterinfo.Lineage
	// FormerAddresses is set while the Nodes still have the addresses that they had in the cluster which the snapshot came from.
	FormerAddresses bool `json:"formerAddresses,omitempty"`
}

// RecordRestore records that a member has requested a restore. Of several pending restores, the highest epoch wins.
func (c *Contents) RecordRestore(restore clusterinfo.Restore) error {
	switch pending := c.Lineage.Pending; {
	case c.Epoch != restore.Parent:
		return Refuse(health.CodeRestoredMeanwhile, "see `keelson status`", "the cluster has just been restored on another server")
	case pending.Epoch > restore.Epoch:
		return Refuse(health.CodeRestorePending, "this server will follow that restore; `keelson repair cancel` cancels it", "a restore has just been requested on %s", pending.Server)
	}
	restore.Peers = nil
	c.Lineage.Pending = restore
	return nil
}

// SetAway records whether a server lacks the cluster's data. Nodes are not sent to such a server.
func (c *Contents) SetAway(name string, away bool) {
	if node, known := c.Nodes[name]; known && node.Role == clusterinfo.Server {
		node.Away = away
		c.Nodes[name] = node
	}
}

// Former lists the servers of the cluster that the snapshot came from.
func (c *Contents) Former() (servers []clusterinfo.Peer) {
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		if node := c.Nodes[name]; node.Former {
			servers = append(servers, clusterinfo.Peer{Name: name, Address: node.Addresses[0]})
		}
	}
	return servers
}
