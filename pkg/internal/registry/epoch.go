package registry

import (
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
)

// Reopen makes the contents of a snapshot those of a cluster whose etcd has one member, the server own. removed lists the
// keys of nodes that are known to have been removed since.
func (c *Contents) Reopen(epoch int64, own Node, removed []string, now time.Time) {
	c.Epoch, c.Turn, c.Rollout = epoch, "", Rollout{}
	for id, tombstone := range c.Tombstones {
		// Finishing it would delete the Node of that name.
		tombstone.Node.Member, tombstone.Finished = 0, tombstone.Finished || tombstone.Node.Name == own.Name
		c.Tombstones[id] = tombstone
	}
	for name, node := range c.Nodes {
		node.Member, node.Away = 0, node.Role == cluster.Server
		c.Nodes[name] = node
		if node.KeyID != own.KeyID && (name == own.Name || shares(node.Addresses, own.Addresses) || slices.Contains(removed, node.KeyID)) {
			delete(c.Nodes, name)
			c.Tombstones[node.KeyID] = Tombstone{Node: node, Removed: now, Finished: name == own.Name}
		}
	}
	for _, id := range removed {
		if _, known := c.Tombstones[id]; !known {
			c.Tombstones[id] = Tombstone{Node: Node{KeyID: id}, Removed: now, Finished: true}
		}
	}
}

// Away names the servers that have not come back since a restore.
func (c *Contents) Away() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		if c.Nodes[name].Away {
			names = append(names, name)
		}
	}
	return names
}
