package store

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// CodeRemoved is the refusal that tells a node of its removal.
const CodeRemoved = nodestate.CodeRemoved

// Node is a member of the cluster.
type Node struct {
	Name      string           `json:"name"`
	Role      clusterinfo.Role `json:"role"`
	KeyID     string           `json:"keyID"`
	Addresses []netip.Addr     `json:"addresses"`
	Joined    time.Time        `json:"joined"`
	// JoinedWith is the id of that token. The first server has none.
	JoinedWith string `json:"joinedWith,omitempty"`
	// Report is what it last said of its build.
	Report

	// The rest is for servers.

	// Member is its id in etcd.
	Member uint64 `json:"member,omitempty,string"`
	// Away is set while it does not have the cluster's data: from a restore until it has followed that.
	Away bool `json:"away,omitempty"`
	// Former is set on one that is away because it is of the cluster that the snapshot came from. Nothing calls it.
	Former bool `json:"former,omitempty"`
	// Progress counts up while it is a learner that is alive and can be reached.
	Progress int `json:"progress,omitempty"`
	// SANs are the names and addresses in its certificates, besides its own.
	SANs []string `json:"sans,omitempty"`
	// Declared and Missing are as in a cluster.Peer. Tokens are the ids of the chosen tokens in its config.
	Declared clusterinfo.Settings `json:"declared,omitempty"`
	Missing  []string             `json:"missing,omitempty"`
	Tokens   []string             `json:"tokens,omitempty"`
}

// Tombstone is a node that was removed.
type Tombstone struct {
	Node    Node      `json:"node"`
	Removed time.Time `json:"removed"`
	// Finished is set once its etcd member and its Node object are gone. Until then no other node gets its name or address.
	Finished bool `json:"finished"`
}

// Identify finds the node that holds a key.
func (c *Contents) Identify(keyID string) (Node, error) {
	if tombstone, removed := c.Tombstones[keyID]; removed {
		refusal := &Refusal{Problem: nodestate.Removal(tombstone.Node.Name)}
		// A server stops when it hears this, and its vote may be needed until etcd has let it go.
		if refusal.Passing = tombstone.Node.Member != 0 && !tombstone.Finished; refusal.Passing {
			refusal.Code, refusal.Message = "being-removed", "this node is being removed from its cluster"
		}
		return Node{}, refusal
	}
	if node, found := c.nodeWithKey(keyID); found {
		return node, nil
	}
	return Node{}, Refuse("unknown-node", "run `keelson reset`, and join again with a token", "the cluster does not know this node's key")
}

// Enroll lets a node in. Asking again with the same key changes nothing but its addresses.
func (c *Contents) Enroll(node Node, fixed clusterinfo.Fixed) error {
	if _, removed := c.Tombstones[node.KeyID]; removed {
		_, err := c.Identify(node.KeyID)
		return err
	}
	if known, err := c.Identify(node.KeyID); err == nil && (known.Name != node.Name || known.Role != node.Role) {
		return Refuse("already-joined", fmt.Sprintf("go on as that; or run `keelson node remove %s` on a server and `keelson reset` here", known.Name),
			"this host has joined already, as %s named %s", known.Role.WithArticle(), known.Name)
	} else if err == nil {
		return c.Move(known.Name, node.Addresses, netip.Addr{}, fixed)
	}
	if holder, taken := c.Nodes[node.Name]; taken {
		return Refuse("name-taken", fmt.Sprintf("choose another name with --node-name; or, if this host replaces that one, first run `keelson node remove %s` on a server", node.Name),
			"the cluster has %s named %s, at %s", holder.Role.WithArticle(), node.Name, holder.Addresses[0])
	}
	for _, tombstone := range c.Tombstones {
		if old := tombstone.Node; !tombstone.Finished && (old.Name == node.Name || shares(old.Addresses, node.Addresses)) {
			refusal := Refuse("removal-under-way", "this goes on by itself", "the cluster is still removing %s", old.Name)
			refusal.Passing = true
			return refusal
		}
	}
	if err := cmp.Or(c.checkName(node, fixed), c.checkAddresses(node, netip.Addr{}, fixed)); err != nil {
		return err
	}
	c.Nodes[node.Name] = node
	return nil
}

// Move gives a node other addresses. from is where its request came from: an agent's entry yields an
// address to the node that is seen to have it, as happens with DHCP.
func (c *Contents) Move(name string, addresses []netip.Addr, from netip.Addr, fixed clusterinfo.Fixed) error {
	node := c.Nodes[name]
	if slices.Equal(node.Addresses, addresses) {
		return nil
	}
	node.Addresses = addresses
	if err := c.checkAddresses(node, from, fixed); err != nil {
		return err
	}
	c.Nodes[name] = node
	return nil
}

func floats(settings clusterinfo.Settings, addr netip.Addr) bool {
	return clusterinfo.Floats(addr, settings["vip.address"], strings.Split(settings["vip.pool"], ","))
}

func shares(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(addr netip.Addr) bool { return slices.Contains(b, addr) })
}

// servesAs reports whether a server's certificate has a name.
func (c *Contents) servesAs(name string) bool {
	_, parent, _ := strings.Cut(name, ".")
	for _, node := range c.Nodes {
		if slices.Contains(node.SANs, name) || slices.Contains(node.SANs, "*."+parent) {
			return true
		}
	}
	return false
}

// CheckServing refuses an agent a serving certificate with a name or address by which clients know a server. A server can take those on
// after the agent has joined.
func (c *Contents) CheckServing(node Node, hosts ...string) error {
	if node.Role == clusterinfo.Server {
		return nil
	}
	for _, host := range hosts {
		addr, _ := netip.ParseAddr(host)
		taken := c.servesAs(host) || addr.IsValid() && floats(c.Settings, addr)
		for _, other := range c.Nodes {
			taken = taken || other.Role == clusterinfo.Server && !other.Former && (other.Name == host || slices.Contains(other.Addresses, addr))
		}
		if taken {
			return Refuse("certificate-refused", "take it out of the servers' tlsSANs, externalIP, advertiseAddress or vip, or give the agent another",
				"the agent %s gets no certificate for %s, with which it could pose as a server", node.Name, host)
		}
	}
	return nil
}

// Hosts are the name and addresses that a node's own serving certificate has.
func (n Node) Hosts() []string {
	hosts := []string{n.Name}
	for _, addr := range n.Addresses {
		hosts = append(hosts, addr.String())
	}
	return hosts
}

// checkName matters because a node's name goes into a certificate of the cluster CA.
func (c *Contents) checkName(node Node, fixed clusterinfo.Fixed) error {
	const fix = "choose another name with --node-name"
	name := node.Name
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		return Refuse("node-name", fix, "%.70q cannot be a node's name", name)
	}
	addr, err := netip.ParseAddr(name)
	reserved := slices.Contains([]string{"localhost", "kubernetes", "kubernetes.default", clusterinfo.NodeAPIName}, name) ||
		strings.HasSuffix(name, ".svc") || strings.HasSuffix(name, ".svc."+fixed.ClusterDomain) ||
		err == nil && !slices.Contains(node.Addresses, addr) || c.servesAs(name)
	if reserved && node.Role == clusterinfo.Agent {
		return Refuse("node-name", fix, "an agent named %s could pose as a server or a Service", name)
	}
	return nil
}

// checkAddresses matters for the same reason.
func (c *Contents) checkAddresses(node Node, from netip.Addr, fixed clusterinfo.Fixed) error {
	const fix = "give the node another address, or name one with --node-ip"
	if !slices.EqualFunc(node.Addresses, fixed.PodCIDR.Families(), func(a netip.Addr, f clusterinfo.Family) bool {
		return clusterinfo.Usable(a) && clusterinfo.FamilyOf(a) == f
	}) {
		return Refuse("node-address", fix, "a node needs one routable address for each range of podCIDR %s", fixed.PodCIDR)
	}
	for _, addr := range node.Addresses {
		for _, other := range c.Nodes {
			// To be seen at an address of its own gives a node no claim to another's of the second family.
			yields := other.Role == clusterinfo.Agent && slices.Contains(other.Addresses, from) && slices.Contains(node.Addresses, from)
			if other.Name != node.Name && slices.Contains(other.Addresses, addr) && !yields {
				return Refuse("address-taken", fmt.Sprintf("if this host replaces that one, first run `keelson node remove %s` on a server", other.Name),
					"the cluster has %s at %s, named %s", other.Role.WithArticle(), addr, other.Name)
			}
		}
		if floats(c.Settings, addr) || fixed.PodCIDR.Contains(addr) || fixed.ServiceCIDR.Contains(addr) || node.Role == clusterinfo.Agent && c.servesAs(addr.String()) {
			return Refuse("node-address", fix, "%s is in the cluster's podCIDR, serviceCIDR or vip, or in a server's tlsSANs, externalIP or advertiseAddress", addr)
		}
	}
	return nil
}

// Register records what a server says of itself, with its chosen tokens. A
// server holds the CA's key, so there is nothing to check its claims for.
func (c *Contents) Register(server Node, chosen []Token) error {
	if _, removed := c.Tombstones[server.KeyID]; removed {
		_, err := c.Identify(server.KeyID)
		return err
	}
	before, known := c.Nodes[server.Name]
	if known && before.KeyID != server.KeyID {
		return Refuse("name-taken", "restore this node's key, or run `keelson reset` here", "the cluster knows %s by another key", server.Name)
	} else if known {
		server.Joined, server.JoinedWith, server.Report = before.Joined, before.JoinedWith, before.Report
		server.Declared, server.Missing = before.Declared, before.Missing
	}
	for _, t := range chosen {
		// One that was revoked stays so, though a config still has it.
		if old, exists := c.Tokens[t.ID]; exists {
			t.Created, t.Revoked = old.Created, old.Revoked
		}
		c.Tokens[t.ID], server.Tokens = t, append(server.Tokens, t.ID)
	}
	c.Nodes[server.Name] = server
	for _, id := range before.Tokens {
		if !c.Tokens[id].Revoked && !slices.ContainsFunc(slices.Collect(maps.Values(c.Nodes)), func(n Node) bool { return slices.Contains(n.Tokens, id) }) {
			delete(c.Tokens, id)
		}
	}
	return nil
}

// Bury replaces a node with its tombstone.
func (c *Contents) Bury(node Node, now time.Time) {
	if current, ok := c.Nodes[node.Name]; ok && current.KeyID == node.KeyID {
		c.Tombstones[node.KeyID] = Tombstone{Node: current, Removed: now}
		delete(c.Nodes, node.Name)
	}
}
