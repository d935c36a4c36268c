package nodelb

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Policy is what a cluster's config says about LoadBalancer Services.
type Policy struct {
	// Addresses is the key loadBalancer.addresses, or its default.
	Addresses string
	// Closed says why Services get no address until that key is set. Those that have addresses keep them.
	Closed string
	// StandsAside is set if something else is to serve LoadBalancer Services, or nothing is.
	StandsAside bool
	// Inside holds the ranges of pods and Services, which no node may claim as its address.
	Inside clusterinfo.Ranges
}

// PolicyOf reads the policy from a node's inputs.
func PolicyOf(in render.Input) Policy {
	given := in.Config.LoadBalancer.Addresses
	p := Policy{
		Addresses: cmp.Or(given, clusterinfo.PrivateAddresses), Inside: slices.Concat(in.Node.PodCIDR, in.Node.ServiceCIDR),
		StandsAside: !in.Runs(clusterinfo.LoadBalancer) || len(in.Config.VIP.Pool) > 0 || in.Config.CloudProvider.Name != "",
	}
	switch {
	case given != "":
	case slices.ContainsFunc(in.Profile().APIServerFlags, deniesExternalIPs):
		p.Closed = "the profile " + in.Config.Profile + " keeps Services off the nodes' addresses"
	case !in.Node.BalancesByDefault:
		p.Closed = "this cluster was created before Keelson served such Services, and an upgrade opens no port"
	}
	return p
}

func deniesExternalIPs(f profile.Flag) bool {
	return f.Name == "--enable-admission-plugins" && strings.Contains(f.Value, "DenyServiceExternalIPs")
}

// handles reports whether it is for us to give the Service addresses, or to say why it has none.
func (p Policy) handles(s *corev1.Service) bool {
	ofOther := len(shown(s)) > 0 && !published(s)
	return s.Spec.Type == corev1.ServiceTypeLoadBalancer && !ofOther && (onHostPorts(s) || s.Spec.LoadBalancerClass == nil && !p.StandsAside)
}

// serves reports whether the Service may take ports on the nodes.
func (p Policy) serves(s *corev1.Service) bool {
	return p.handles(s) && !onHostPorts(s) && (p.Closed == "" || published(s))
}

// allows reports whether the key loadBalancer.addresses covers an address.
func (p Policy) allows(addr netip.Addr) bool {
	// The shared address space is private too. VPNs such as Tailscale use it.
	return p.Addresses == clusterinfo.AllAddresses || addr.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(addr)
}
