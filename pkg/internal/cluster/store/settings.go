package store

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// CheckDeclaration refuses a server's cluster-wide keys if they would make a node's address a virtual address.
func (c *Contents) CheckDeclaration(server string, d clusterinfo.Declaration) error {
	settings := c.View().Declare(server, d)
	for _, other := range c.Nodes {
		if i := slices.IndexFunc(other.Addresses, func(a netip.Addr) bool { return floats(settings, a) && !floats(c.Settings, a) }); i >= 0 && other.Name != server {
			return Refuse(health.CodeVIPTaken, "give vip addresses that no host has", "vip has %s, which is the address of the node %s", other.Addresses[i], other.Name)
		}
	}
	return nil
}

// Declare applies a registered server's cluster-wide keys to the settings.
func (c *Contents) Declare(server string, d clusterinfo.Declaration) error {
	node, known := c.Nodes[server]
	if !known {
		return fmt.Errorf("the cluster has no server named %s", server)
	} else if err := c.CheckDeclaration(server, d); err != nil {
		return err
	}
	if settings := c.View().Declare(server, d); !maps.Equal(settings, c.Settings) {
		c.Settings, c.Halt = settings, clusterinfo.Halt{}
	}
	node.Declared, node.Missing = d.Remembered(node.Declared)
	c.Nodes[server] = node
	return nil
}

// RemoveOrphan resets a key to its default. It fails if a server's config still sets the key.
func (c *Contents) RemoveOrphan(key string) error {
	if !slices.Contains(c.View().Orphans(), key) {
		return fmt.Errorf("%s is not an orphaned key; take it out of the servers' config, and run `keelson reload`", key)
	}
	delete(c.Settings, key)
	for name, node := range c.Nodes {
		delete(node.Declared, key)
		node.Missing = slices.DeleteFunc(node.Missing, func(missing string) bool { return missing == key })
		c.Nodes[name] = node
	}
	return nil
}
