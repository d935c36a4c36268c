package store

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Node is a member of the cluster.
type Node struct {
	Name      string           `json:"name"`
	Role      clusterinfo.Role `json:"role"`
	KeyID     string           `json:"keyID"`
	Addresses []netip.Addr     `json:"addresses"`
	Joined    time.Time        `json:"joined"`
	// JoinedWith is the id of the token that admitted the node. The first server has none.
	JoinedWith string `json:"joinedWith,omitempty"`
	// Report is the node's latest report on its build.
	Report

	// Only servers have the fields below.

	// Member is the server's member id in etcd.
	Member uint64 `json:"member,omitempty,string"`
	// Away is set while the server lacks the cluster's data: from a restore until the server has rejoined.
	Away bool `json:"away,omitempty"`
	// Former marks a server of the other cluster that a snapshot came from. It is also Away, and is never contacted.
	Former bool `json:"former,omitempty"`
	// Progress counts up while the server is a learner that is alive and reachable.
	Progress int `json:"progress,omitempty"`
	// SANs are the extra names and addresses in the server's certificates.
	SANs []string `json:"sans,omitempty"`
	// Declared and Missing are as in clusterinfo.Peer. Tokens has the ids of the chosen tokens in the server's config.
	Declared clusterinfo.Settings `json:"declared,omitempty"`
	Missing  []string             `json:"missing,omitempty"`
	Tokens   []string             `json:"tokens,omitempty"`
}

// Tombstone is a node that was removed.
type Tombstone struct {
	Node    Node      `json:"node"`
	Removed time.Time `json:"removed"`
	// Finished is set once the node's etcd member and Node object are gone. Until then its name and address stay reserved.
	Finished bool `json:"finished"`
}

// Identify finds the node that holds a key.
func (c *Contents) Identify(keyID string) (Node, error) {
	if tombstone, removed := c.Tombstones[keyID]; removed {
		refusal := &Refusal{Problem: nodestate.Removal(tombstone.Node.Name)}
		// A server stops when it learns that it was removed, but its vote may be needed until it has left etcd.
		if refusal.Temporary = tombstone.Node.Member != 0 && !tombstone.Finished; refusal.Temporary {
			refusal.Code, refusal.Message = health.CodeBeingRemoved, "this node is being removed from its cluster"
		}
		return Node{}, refusal
	}
	if node, found := c.nodeWithKey(keyID); found {
		return node, nil
	}
	return Node{}, Refuse(health.CodeUnknownNode, "run `keelson reset`, and join again with a token", "the cluster does not know this node's key")
}

// Enroll adds a node. Repeating the call with the same key updates only the node's addresses.
func (c *Contents) Enroll(node Node, fixed clusterinfo.Fixed) error {
	if _, removed := c.Tombstones[node.KeyID]; removed {
		_, err := c.Identify(node.KeyID)
		return err
	}
	if known, err := c.Identify(node.KeyID); err == nil && (known.Name != node.Name || known.Role != node.Role) {
		return Refuse(health.CodeAlreadyJoined, fmt.Sprintf("keep that name and role; or run `keelson node remove %s` on a server and `keelson reset` here", known.Name),
			"this host has joined already, as %s named %s", known.Role.WithArticle(), known.Name)
	} else if err == nil {
		return c.Move(known.Name, node.Addresses, netip.Addr{}, fixed)
	}
	if holder, taken := c.Nodes[node.Name]; taken {
		return Refuse(health.CodeNameTaken, fmt.Sprintf("choose another name with --node-name; or, if this host replaces that node, first run `keelson node remove %s` on a server", node.Name),
			"the cluster has %s named %s, at %s", holder.Role.WithArticle(), node.Name, holder.Addresses[0])
	}
	for _, tombstone := range c.Tombstones {
		if old := tombstone.Node; !tombstone.Finished && (old.Name == node.Name || shares(old.Addresses, node.Addresses)) {
			refusal := Refuse(health.CodeRemovalUnderWay, "the join continues once the removal is finished", "the cluster is still removing %s", old.Name)
			refusal.Temporary = true
			return refusal
		}
	}
	if err := c.checkName(node, fixed); err != nil {
		return err
	}
	if err := c.checkAddresses(node, netip.Addr{}, fixed); err != nil {
		return err
	}
	c.Nodes[node.Name] = node
	return nil
}

// Move changes a node's addresses. from is the source address of the node's request. A node may take an agent's
// addresses if its request comes from one of them, which happens when DHCP reassigns an address.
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

// CheckServing refuses an agent a serving certificate for a name or address that clients use for a server.
// Enroll's checks are not enough, because a server can acquire a name or address after the agent has joined.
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
			return Refuse(health.CodeCertificateRefused, "take it out of the servers' tlsSANs, externalIP, advertiseAddress or vip, or give the agent another",
				"the agent %s gets no certificate for %s, with which it could pose as a server", node.Name, host)
		}
	}
	return nil
}

// Hosts returns the name and addresses in the node's serving certificate.
func (n Node) Hosts() []string {
	hosts := []string{n.Name}
	for _, addr := range n.Addresses {
		hosts = append(hosts, addr.String())
	}
	return hosts
}

// checkName refuses invalid names, and names with which an agent could pose as a server: the cluster CA signs the name.
func (c *Contents) checkName(node Node, fixed clusterinfo.Fixed) error {
	const fix = "choose another name with --node-name"
	name := node.Name
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		return Refuse(health.CodeNodeName, fix, "%.70q cannot be a node's name", name)
	}
	addr, err := netip.ParseAddr(name)
	reserved := slices.Contains([]string{"localhost", "kubernetes", "kubernetes.default", clusterinfo.NodeAPIName}, name) ||
		strings.HasSuffix(name, ".svc") || strings.HasSuffix(name, ".svc."+fixed.ClusterDomain) ||
		err == nil && !slices.Contains(node.Addresses, addr) || c.servesAs(name)
	if reserved && node.Role == clusterinfo.Agent {
		return Refuse(health.CodeNodeName, fix, "an agent named %s could pose as a server or a Service", name)
	}
	return nil
}

// checkAddresses refuses addresses that are unusable or belong to something else: the cluster CA signs them too.
func (c *Contents) checkAddresses(node Node, from netip.Addr, fixed clusterinfo.Fixed) error {
	const fix = "give the node another address, or name one with --node-ip"
	if !slices.EqualFunc(node.Addresses, fixed.PodCIDR.Families(), func(a netip.Addr, f clusterinfo.Family) bool {
		return clusterinfo.Usable(a) && clusterinfo.FamilyOf(a) == f
	}) {
		return Refuse(health.CodeNodeAddress, fix, "a node needs one routable address for each range of podCIDR %s", fixed.PodCIDR)
	}
	for _, addr := range node.Addresses {
		for _, other := range c.Nodes {
			// Both nodes must list from. Otherwise a dual-stack node could call from its own IPv4 address and take any IPv6 address.
			yields := other.Role == clusterinfo.Agent && slices.Contains(other.Addresses, from) && slices.Contains(node.Addresses, from)
			if other.Name != node.Name && slices.Contains(other.Addresses, addr) && !yields {
				return Refuse(health.CodeAddressTaken, fmt.Sprintf("if this host replaces that node, first run `keelson node remove %s` on a server", other.Name),
					"the cluster has %s at %s, named %s", other.Role.WithArticle(), addr, other.Name)
			}
		}
		if floats(c.Settings, addr) || fixed.PodCIDR.Contains(addr) || fixed.ServiceCIDR.Contains(addr) || node.Role == clusterinfo.Agent && c.servesAs(addr.String()) {
			return Refuse(health.CodeNodeAddress, fix, "%s is in the cluster's podCIDR, serviceCIDR or vip, or in a server's tlsSANs, externalIP or advertiseAddress", addr)
		}
	}
	return nil
}

// Register records a server's own entry, and the chosen tokens in its config.
// A server holds the CA's key, so checking its name and addresses would protect nothing.
func (c *Contents) Register(server Node, chosen []Token) error {
	if _, removed := c.Tombstones[server.KeyID]; removed {
		_, err := c.Identify(server.KeyID)
		return err
	}
	before, known := c.Nodes[server.Name]
	if known && before.KeyID != server.KeyID {
		return Refuse(health.CodeNameTaken, "restore this node's key, or run `keelson reset` here", "the cluster knows %s by another key", server.Name)
	} else if known {
		server.Joined, server.JoinedWith, server.Report = before.Joined, before.JoinedWith, before.Report
		server.Declared, server.Missing = before.Declared, before.Missing
	}
	for _, t := range chosen {
		// A revoked token stays revoked, even if a config still has it.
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

// RevokeNode replaces a node with its tombstone.
func (c *Contents) RevokeNode(node Node, now time.Time) {
	if current, ok := c.Nodes[node.Name]; ok && current.KeyID == node.KeyID {
		c.Tombstones[node.KeyID] = Tombstone{Node: current, Removed: now}
		delete(c.Nodes, node.Name)
	}
}
