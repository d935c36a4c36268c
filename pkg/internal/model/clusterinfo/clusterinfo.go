// Package clusterinfo holds the values that all nodes of a cluster share: roles, address ranges, settings
// and the list of servers. It touches nothing.
package clusterinfo

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// Role is what a node is.
type Role string

// The roles.
const (
	Server Role = "server"
	Agent  Role = "agent"
)

// Valid reports whether it is one of them.
func (r Role) Valid() bool { return r == Server || r == Agent }

// WithArticle is the role as a sentence needs it.
func (r Role) WithArticle() string {
	if r == Agent {
		return "an agent"
	}
	return "a server"
}

// The backends of the pod network.
const (
	VXLAN  = "vxlan"
	HostGW = "host-gw"
)

// The values of the key cni. Cilium is also the name of its stack.
const (
	Flannel = "flannel"
	Cilium  = "cilium"
	NoCNI   = "none"
)

// What the key disable takes besides a build's stacks. Manifests is the stack of the files that users drop.
const (
	NetworkPolicy = "network-policy"
	KubeProxy     = "kube-proxy"
	Scheduler     = "scheduler"
	Manifests     = "manifests"
	LoadBalancer  = "load-balancer"
)

// The values of the key loadBalancer.addresses.
const (
	PrivateAddresses = "private"
	AllAddresses     = "all"
)

// Switches lists them.
func Switches() []string {
	return []string{NetworkPolicy, KubeProxy, Scheduler, Manifests, LoadBalancer}
}

// Fixed is what the first server decides for good.
type Fixed struct {
	ClusterDomain  string `json:"clusterDomain"`
	ServiceCIDR    Ranges `json:"serviceCIDR"`
	PodCIDR        Ranges `json:"podCIDR"`
	FlannelBackend string `json:"flannelBackend"`
	// OtherCNI is the key cni, unless that is flannel.
	OtherCNI string `json:"cni,omitempty"`
	// OtherDNS is the key clusterDNS, if that was set.
	OtherDNS netip.Addr `json:"clusterDNS,omitzero"`
	// BalancesByDefault is set if the build that created the cluster served LoadBalancer Services on the nodes' addresses.
	BalancesByDefault bool `json:"balancesByDefault,omitempty"`
	// Defaults holds the distribution's defaults for the keys that can change, as they were in the build that created the cluster.
	Defaults Settings `json:"defaults,omitempty"`
}

// WithDefaults returns the cluster's settings, with the stored default for each key that they lack.
func (f Fixed) WithDefaults(settings Settings) Settings {
	merged := Settings{}
	maps.Copy(merged, f.Defaults)
	maps.Copy(merged, settings)
	return merged
}

// DNS is the address of the cluster's DNS: by convention, the tenth of the Service range.
func (f Fixed) DNS() netip.Addr {
	if f.OtherDNS.IsValid() || len(f.ServiceCIDR) == 0 {
		return f.OtherDNS
	}
	addr := f.ServiceCIDR[0].Addr()
	for range 10 {
		addr = addr.Next()
	}
	return addr
}

// HasFlannel reports whether the nodes themselves run the pod network.
func (f Fixed) HasFlannel() bool { return f.OtherCNI == "" }

// Settings returns the values by their config keys.
func (f Fixed) Settings() Settings {
	dns, _ := f.DNS().MarshalText() // which is empty for none
	return Settings{
		"clusterDNS":    string(dns),
		"clusterDomain": f.ClusterDomain, "serviceCIDR": f.ServiceCIDR.String(), "podCIDR": f.PodCIDR.String(),
		"flannel.backend": f.FlannelBackend, "cni": cmp.Or(f.OtherCNI, Flannel),
	}
}

// Settings holds values by config key. A list has commas between its items.
type Settings map[string]string

// View is what a node remembers of its cluster, so that it can start without asking.
type View struct {
	// Settings holds the cluster-wide keys that can change. One that is absent has its default.
	Settings Settings `json:"settings,omitempty"`
	// Servers are those that have the cluster's data. Away are the others, which have not followed its restore or have gone on
	// with one of their own. Only servers know those.
	Servers []Peer `json:"servers"`
	Away    []Peer `json:"away,omitempty"`
	// Tombstones lists the key ids of removed nodes whose certificates may still be valid. Only servers know them.
	Tombstones []string `json:"tombstones,omitempty"`
	// Members lists the key ids of all nodes of a cluster that has been restored. Its CA may have signed for others since the
	// snapshot. RevokedTokens lists the ids of revoked tokens that do not expire. Only servers know them.
	Members       []string `json:"members,omitempty"`
	RevokedTokens []string `json:"revokedTokens,omitempty"`
	// Secrets names the profiles' secrets that every server has, and Keyring is the keyring's revision. Only servers know them.
	Secrets []string `json:"secrets,omitempty"`
	Keyring int      `json:"keyring,omitempty"`
	// Epoch is 0 until the cluster is restored, and rises each time.
	Epoch int64 `json:"epoch,omitempty"`
	// Of Lineage, agents know only which epoch has led to which.
	Lineage
	Skew Skew `json:"skew,omitzero"`
	// Upgrading is set while the operator may have orders for a node.
	Upgrading bool `json:"upgrading,omitempty"`
	// Halt is set while the latest change of Settings must go to no more nodes.
	Halt Halt `json:"halt,omitzero"`
	// NodeSettings is the digest of the Revisions that the cluster wants of this node. Only agents have it, and only once the cluster
	// has wanted any.
	NodeSettings string `json:"nodeSettings,omitempty"`
	// RestartLock names the server that is restarting for a change of settings. It is not stored.
	RestartLock string `json:"-"`
}

// Peer is a server.
type Peer struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Declared holds the cluster-wide keys that its own config has set, and Missing names those of them that the config lacks
	// though nobody was seen to take them out. Only servers know them.
	Declared Settings `json:"declared,omitempty"`
	Missing  []string `json:"missing,omitempty"`
}

// Known lists the servers, with those that are away.
func (v View) Known() []Peer { return slices.Concat(v.Servers, v.Away) }

// Find returns the known server of a name.
func (v View) Find(name string) (Peer, bool) {
	for _, server := range v.Known() {
		if server.Name == name {
			return server, true
		}
	}
	return Peer{}, false
}

// Others lists the known servers but for one.
func (v View) Others(name string) []Peer {
	return slices.DeleteFunc(v.Known(), func(p Peer) bool { return p.Name == name })
}

// Public is the view without what only servers know.
func (v View) Public() View {
	public := View{Settings: v.Settings, Epoch: v.Epoch, Skew: v.Skew, Upgrading: v.Upgrading, Halt: v.Halt}
	for _, restore := range v.History {
		public.History = append(public.History, Restore{Epoch: restore.Epoch, Parent: restore.Parent, Server: restore.Server})
	}
	for _, server := range v.Servers {
		public.Servers = append(public.Servers, Peer{Name: server.Name, Address: server.Address})
	}
	return public
}

// IdentityGroup is in every client certificate of a node. A tombstone locks out by it, so that a later
// node of the same name is not affected.
func IdentityGroup(keyID string) string { return IdentityPrefix + keyID }

// IdentityPrefix begins every IdentityGroup.
const IdentityPrefix = "keelson:identity:"

// KeepRevoked adds the removed nodes and revoked tokens of another view of the cluster.
func (v *View) KeepRevoked(other View) {
	union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	v.Tombstones, v.RevokedTokens = union(v.Tombstones, other.Tombstones), union(v.RevokedTokens, other.RevokedTokens)
}

// NodeAPIName is the name that clients of the node API look for in a server's certificate, whatever
// address they reach it by. No agent is given a certificate for it.
const NodeAPIName = "node-api.keelson.invalid"
