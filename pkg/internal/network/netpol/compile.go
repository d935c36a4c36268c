package netpol

import (
	"cmp"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// holder is a pod at one of its addresses.
type holder struct {
	*pod
	address netip.Addr
}

// index is a cluster arranged for matching selectors. Its lists of holders are sorted by address.
type index struct {
	all         []holder
	inNamespace map[string][]holder
	namespaces  []*namespace
}

// compile computes one node's ruleset. It is pure, and its result does not depend on the order of the cluster's lists.
func compile(c cluster, node string, subnets []netip.Prefix) ruleset {
	if len(c.policies) == 0 {
		return ruleset{mode: open}
	}
	x := newIndex(c, node)
	rules := ruleset{mode: enforcing, subnets: subnets}
	hardware := map[netip.Addr]net.HardwareAddr{}
	for _, link := range c.links {
		for _, address := range link.addresses {
			hardware[address] = link.hardware
		}
	}
	memberAt := map[netip.Addr]int{}
	local := map[string][]holder{}
	for _, h := range x.all {
		if h.node == node {
			memberAt[h.address] = len(rules.members)
			rules.members = append(rules.members, member{address: h.address, hardware: hardware[h.address]})
			local[h.Namespace] = append(local[h.Namespace], h)
		}
	}
	byName := func(a, b *networkingv1.NetworkPolicy) int { return compareNames(&a.ObjectMeta, &b.ObjectMeta) }
	for _, policy := range slices.SortedFunc(slices.Values(c.policies), byName) {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil {
			// The API refuses an invalid selector. If such a policy is stored anyway, it selects its whole namespace and allows
			// nothing.
			selector = labels.Everything()
		}
		subjects := matching(local[policy.Namespace], selector)
		for _, d := range []direction{ingress, egress} {
			if len(subjects) == 0 || !isolates(policy, d) {
				continue
			}
			for _, h := range subjects {
				grants := &rules.members[memberAt[h.address]].grants[d]
				*grants = append(*grants, len(rules.grants))
			}
			var grant []allowance
			if err == nil {
				grant = x.grant(policy, d, subjects)
			}
			rules.grants = append(rules.grants, grant)
		}
	}
	return rules
}

func compareNames(a, b *metav1.ObjectMeta) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// ownersOf maps each address to its pod. For this node it trusts the runtime, which knows that sooner and more reliably than the API.
func ownersOf(c cluster, node string) map[netip.Addr]*pod {
	owners, local := map[netip.Addr]*pod{}, map[podID]*pod{}
	for _, p := range c.pods {
		if p.node == node {
			local[podID{p.Namespace, p.Name, p.uid}] = p
		}
		for _, address := range p.addresses {
			// The newer pod wins: an address can be reused before the API has heard that its previous pod is gone.
			if other := owners[address]; other == nil || cmp.Or(cmp.Compare(p.started, other.started), compareNames(&p.ObjectMeta, &other.ObjectMeta)) > 0 {
				owners[address] = p
			}
		}
	}
	for _, link := range c.links {
		for _, address := range link.addresses {
			if owners[address] = local[link.pod]; owners[address] == nil {
				delete(owners, address)
			}
		}
	}
	return owners
}

func newIndex(c cluster, node string) index {
	owners := ownersOf(c, node)
	x := index{inNamespace: map[string][]holder{}, namespaces: c.namespaces}
	for _, address := range slices.SortedFunc(maps.Keys(owners), netip.Addr.Compare) {
		h := holder{owners[address], address}
		x.all = append(x.all, h)
		x.inNamespace[h.Namespace] = append(x.inNamespace[h.Namespace], h)
	}
	return x
}

func matching(holders []holder, selector labels.Selector) (found []holder) {
	for _, h := range holders {
		if selector.Matches(labels.Set(h.Labels)) {
			found = append(found, h)
		}
	}
	return found
}

func isolates(policy *networkingv1.NetworkPolicy, d direction) bool {
	types := policy.Spec.PolicyTypes
	if d == ingress {
		return len(types) == 0 || slices.Contains(types, networkingv1.PolicyTypeIngress)
	}
	return len(types) == 0 && len(policy.Spec.Egress) > 0 || slices.Contains(types, networkingv1.PolicyTypeEgress)
}

func (x index) grant(policy *networkingv1.NetworkPolicy, d direction, subjects []holder) (grant []allowance) {
	if d == ingress {
		for _, rule := range policy.Spec.Ingress {
			a := x.allowPeers(policy.Namespace, rule.From)
			a.allowPorts(rule.Ports, subjects, func(netip.Addr) bool { return true })
			grant = append(grant, a)
		}
		return grant
	}
	for _, rule := range policy.Spec.Egress {
		a := x.allowPeers(policy.Namespace, rule.To)
		a.allowPorts(rule.Ports, x.all, func(to netip.Addr) bool { return a.anyPeer || covers(a.peers, to) })
		grant = append(grant, a)
	}
	return grant
}

func (x index) allowPeers(home string, peers []networkingv1.NetworkPolicyPeer) allowance {
	var spans []span
	for _, peer := range peers {
		if peer.IPBlock != nil {
			spans = append(spans, blockSpans(peer.IPBlock)...)
			continue
		}
		for _, h := range x.selected(home, peer) {
			spans = append(spans, span{h.address, h.address})
		}
	}
	return allowance{anyPeer: len(peers) == 0, peers: merge(spans)}
}

// selected returns the pods that a peer selects. An invalid peer selects no pods.
func (x index) selected(home string, peer networkingv1.NetworkPolicyPeer) (found []holder) {
	if peer.PodSelector == nil && peer.NamespaceSelector == nil {
		return nil
	}
	pods, err := metav1.LabelSelectorAsSelector(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}))
	if err != nil {
		return nil
	}
	if peer.NamespaceSelector == nil {
		return matching(x.inNamespace[home], pods)
	}
	namespaces, err := metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
	if err != nil {
		return nil
	}
	for _, n := range x.namespaces {
		if namespaces.Matches(labels.Set(n.Labels)) {
			found = append(found, matching(x.inNamespace[n.Name], pods)...)
		}
	}
	return found
}

// allowPorts adds a rule's ports. It resolves named ports on each candidate that can be the connection's destination.
func (a *allowance) allowPorts(ports []networkingv1.NetworkPolicyPort, candidates []holder, isDestination func(netip.Addr) bool) {
	a.anyPort = len(ports) == 0
	for _, port := range ports {
		number, known := protocolOf(*cmp.Or(port.Protocol, new(corev1.ProtocolTCP)))
		switch {
		case !known:
		case port.Port == nil:
			a.ports = append(a.ports, portRange{number, 0, math.MaxUint16})
		case port.Port.Type == intstr.Int:
			if first, last := port.Port.IntVal, *cmp.Or(port.EndPort, &port.Port.IntVal); validPorts(first, last) {
				a.ports = append(a.ports, portRange{number, first, last})
			}
		default:
			for _, h := range candidates {
				for _, named := range h.ports {
					if named.name == port.Port.StrVal && named.protocol == number && validPorts(named.number, named.number) && isDestination(h.address) {
						a.endpoints = append(a.endpoints, endpoint{h.address, number, named.number})
					}
				}
			}
		}
	}
	slices.SortFunc(a.endpoints, func(a, b endpoint) int {
		return cmp.Or(a.address.Compare(b.address), cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.port, b.port))
	})
	a.endpoints = slices.Compact(a.endpoints)
}

// validPorts checks a port range, so that one bad object cannot make nft refuse the rules of all the other objects.
func validPorts(first, last int32) bool { return 0 < first && first <= last && last <= math.MaxUint16 }
