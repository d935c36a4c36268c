package nodelb

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// The reasons of conditions and Events.
const (
	reasonServed    = "Served"
	reasonClosed    = "NotEnabled"
	reasonPublic    = "NoPrivateAddress"
	reasonPort      = "PortInUse"
	reasonAddress   = "NotANodeAddress"
	reasonProtocol  = "UnsupportedProtocol"
	reasonContested = "OtherController"
)

// state is all that a decision depends on.
type state struct {
	policy Policy
	// services holds the Services of every type.
	services []*corev1.Service
	nodes    []*corev1.Node
	// podsOn names the nodes with a ready pod, by Service.
	podsOn map[string]sets.Set[string]
	// contested holds the Services whose addresses another controller keeps clearing.
	contested sets.Set[types.UID]
}

// verdict is what becomes of one Service.
type verdict struct {
	service   *corev1.Service
	addresses []string
	// reason and warning say why the Service lacks some or all addresses. They are empty if it only has to wait.
	reason, warning string
}

// socket is a port at an address. An empty address means every address of every node.
type socket struct {
	address string
	port    port
}

// round holds the working state of decide.
type round struct {
	state
	// claimants lists the nodes that have each address. Nodes behind one NAT share their external address.
	claimants map[netip.Addr][]*corev1.Node
	addresses []netip.Addr
	// holders lists the Services that have each socket, the oldest first.
	holders  map[socket][]*corev1.Service
	anyReady bool
}

// decide returns a verdict for each Service that we handle, or that still has our condition. It is pure.
func decide(in state) (verdicts []verdict) {
	r := round{state: in, claimants: map[netip.Addr][]*corev1.Node{}, holders: map[socket][]*corev1.Service{}, anyReady: slices.ContainsFunc(in.nodes, isReady)}
	for _, node := range in.nodes {
		for _, a := range node.Status.Addresses {
			if addr, _ := netip.ParseAddr(a.Address); clusterinfo.Usable(addr) && !in.policy.Inside.Contains(addr) && !slices.Contains(r.claimants[addr], node) {
				r.claimants[addr] = append(r.claimants[addr], node)
			}
		}
	}
	r.addresses = slices.SortedFunc(maps.Keys(r.claimants), netip.Addr.Compare)
	services := slices.SortedFunc(slices.Values(in.services), func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
	})
	for _, s := range services {
		r.hold(s, forwarded(s))
		for _, p := range s.Spec.Ports {
			if at := (socket{port: portOf(p.NodePort, p.Protocol)}); p.NodePort != 0 {
				r.holders[at] = append(r.holders[at], s)
			}
		}
	}
	for _, s := range services {
		if in.policy.handles(s) {
			verdicts = append(verdicts, r.judge(s))
		} else if conditionOf(s).Type != "" {
			verdicts = append(verdicts, verdict{service: s})
		}
	}
	return verdicts
}

func (r *round) hold(s *corev1.Service, addresses []string) {
	for _, p := range portsOf(s) {
		for _, address := range addresses {
			r.holders[socket{address, p}] = append(r.holders[socket{address, p}], s)
		}
	}
}

func (r *round) judge(s *corev1.Service) verdict {
	const key = "loadBalancer.addresses"
	switch {
	case r.contested.Has(s.UID):
		return verdict{s, nil, reasonContested, "another controller keeps clearing this Service's addresses, so Keelson leaves the Service to it"}
	case onHostPorts(s):
		return verdict{service: s, addresses: texts(r.candidates(s))}
	case !r.policy.serves(s):
		return verdict{s, nil, reasonClosed, fmt.Sprintf("%s. To serve it there, set %s to private in a server's config, and run `keelson reload`", r.policy.Closed, key)}
	case slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Protocol == corev1.ProtocolSCTP }):
		return verdict{s, nil, reasonProtocol, "only TCP and UDP are served on the nodes' addresses; use the Service's node port"}
	}
	candidates := r.candidates(s)
	if asked, err := netip.ParseAddr(s.Spec.LoadBalancerIP); err == nil && r.claimants[asked] == nil {
		return verdict{s, nil, reasonAddress, fmt.Sprintf("spec.loadBalancerIP is %s, which no node has; take that field out, or put the address into vip.pool", asked)}
	} else if err == nil {
		candidates = slices.DeleteFunc(candidates, func(addr netip.Addr) bool { return addr != asked })
	}
	allowed := slices.DeleteFunc(slices.Clone(candidates), func(addr netip.Addr) bool { return !r.policy.allows(addr) })
	if len(allowed) == 0 && len(candidates) > 0 {
		return verdict{s, nil, reasonPublic, fmt.Sprintf("the nodes have only public addresses. To open the Service to everyone who reaches them, set %s to all in a server's config, and run `keelson reload`", key)}
	}
	v, conflicts := verdict{service: s}, []string(nil)
	for _, addr := range allowed {
		if free, conflict := r.isFree(s, addr); free {
			v.addresses = append(v.addresses, addr.String())
		} else if conflict != "" && !slices.Contains(conflicts, conflict) {
			conflicts = append(conflicts, conflict)
		}
	}
	if r.hold(s, v.addresses); len(conflicts) > 0 {
		v.reason, v.warning = reasonPort, strings.Join(conflicts[:min(len(conflicts), 3)], "; ")+". The Service is not served there until the port is free, or you give it another port"
	}
	return v
}

// candidates lists the addresses of the nodes that could serve a Service.
func (r *round) candidates(s *corev1.Service) []netip.Addr {
	podsOn := r.podsOn[nameOf(s)]
	return slices.DeleteFunc(slices.Clone(r.addresses), func(addr netip.Addr) bool {
		if !slices.Contains(s.Spec.IPFamilies, corev1.IPFamily(clusterinfo.FamilyOf(addr))) {
			return true
		} else if needsPods(s) && len(podsOn) == 0 {
			return !slices.Contains(shown(s), addr.String()) // the addresses stay while the only pod restarts
		}
		return !slices.ContainsFunc(r.claimants[addr], func(node *corev1.Node) bool {
			_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
			// If no node is ready, the fault is more likely with the control plane.
			return (isReady(node) || !r.anyReady) && (!excluded || onHostPorts(s)) && (!needsPods(s) || podsOn.Has(node.Name))
		})
	})
}

// isFree reports whether a Service may have an address. If it may not and conflict is empty, a node has not reported yet.
func (r *round) isFree(s *corev1.Service, addr netip.Addr) (free bool, conflict string) {
	free = true
	for _, p := range portsOf(s) {
		for _, at := range []socket{{addr.String(), p}, {"", p}} {
			if holders := r.holders[at]; len(holders) > 0 && holders[0] != s {
				return false, "another Service has the port " + p // not named: the reader may not see its namespace
			}
		}
		for _, node := range r.claimants[addr] {
			switch {
			case slices.Contains(listed(node, freeAnnotation), p):
			case slices.Contains(listed(node, usedAnnotation), p):
				return false, fmt.Sprintf("a program or a pod's host port on %s uses the port %s", node.Name, p)
			case !slices.Contains(shown(s), addr.String()):
				free = false
			}
		}
	}
	return free, ""
}

// needsPods reports whether only the nodes of a Service's pods can serve it.
func needsPods(s *corev1.Service) bool {
	return onHostPorts(s) || s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func texts(addresses []netip.Addr) (all []string) {
	for _, addr := range addresses {
		all = append(all, addr.String())
	}
	return all
}

// status returns the Service's status with the verdict in it. Addresses that another controller has written stay.
func (v verdict) status() corev1.ServiceStatus {
	s := v.service
	status, mode := *s.Status.DeepCopy(), corev1.LoadBalancerIPModeVIP
	if published(s) {
		status.LoadBalancer.Ingress = nil
	}
	if onHostPorts(s) {
		mode = corev1.LoadBalancerIPModeProxy
	}
	for _, address := range v.addresses {
		status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address, IPMode: &mode})
	}
	switch {
	case len(v.addresses) > 0:
		message := cmp.Or(v.warning, "it answers on the nodes' addresses") + " " + checksum(v.addresses)
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reasonServed, Message: message})
	case v.reason != "":
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: v.reason, Message: v.warning})
	default:
		meta.RemoveStatusCondition(&status.Conditions, conditionType)
	}
	return status
}
