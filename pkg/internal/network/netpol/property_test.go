package netpol

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

// world is a random cluster. Its methods judge a flow straight from the API's objects, and share no code
// with the compiler.
type world struct {
	pods       []*corev1.Pod
	namespaces map[string]*corev1.Namespace
	policies   []*networkingv1.NetworkPolicy
}

func (w world) objects() (all []runtime.Object) {
	for _, p := range w.pods {
		all = append(all, p)
	}
	for _, n := range w.namespaces {
		all = append(all, n)
	}
	for _, p := range w.policies {
		all = append(all, p)
	}
	return all
}

func (w world) podAt(address netip.Addr) (newest *corev1.Pod) {
	for _, p := range w.pods {
		live := !p.Spec.HostNetwork && p.Status.Phase == corev1.PodRunning
		if live && slices.Contains(p.Status.PodIPs, corev1.PodIP{IP: address.String()}) && (newest == nil || newest.CreationTimestamp.Before(&p.CreationTimestamp)) {
			newest = p
		}
	}
	return newest
}

func selects(s *metav1.LabelSelector, labels map[string]string) bool {
	for key, value := range s.MatchLabels {
		if labels[key] != value {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, has := labels[e.Key]
		in := has && slices.Contains(e.Values, value)
		if !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": has, "DoesNotExist": !has}[e.Operator] {
			return false
		}
	}
	return true
}

func (w world) isPeer(home string, peers []networkingv1.NetworkPolicyPeer, address netip.Addr) bool {
	p := w.podAt(address)
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		switch {
		case peer.IPBlock != nil:
			return inAny(prefixes(peer.IPBlock.CIDR), address) && !inAny(prefixes(peer.IPBlock.Except...), address)
		case p == nil, peer.PodSelector != nil && !selects(peer.PodSelector, p.Labels):
			return false
		case peer.NamespaceSelector == nil:
			return p.Namespace == home
		}
		return selects(peer.NamespaceSelector, w.namespaces[p.Namespace].Labels)
	})
}

func (w world) isPort(ports []networkingv1.NetworkPolicyPort, f flow) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		switch {
		case *port.Protocol != f.protocol:
			return false
		case port.Port == nil:
			return true
		case port.EndPort != nil:
			return port.Port.IntVal <= f.port && f.port <= *port.EndPort
		case port.Port.Type == intstr.Int:
			return port.Port.IntVal == f.port
		}
		to := w.podAt(f.to)
		return to != nil && slices.ContainsFunc(to.Spec.Containers, func(c corev1.Container) bool {
			return slices.Contains(c.Ports, corev1.ContainerPort{Name: port.Port.StrVal, Protocol: f.protocol, ContainerPort: f.port})
		})
	})
}

// admits is this node's verdict. Other nodes judge their own pods.
func (w world) admits(f flow) bool {
	for kind, own := range map[networkingv1.PolicyType]netip.Addr{"Egress": f.from, "Ingress": f.to} {
		if !inAny(localSubnets(), own) {
			continue
		}
		p := w.podAt(own)
		if p == nil {
			return false
		}
		var isolated, allowed bool
		for _, policy := range w.policies {
			if policy.Namespace != p.Namespace || !selects(&policy.Spec.PodSelector, p.Labels) || !slices.Contains(policy.Spec.PolicyTypes, kind) {
				continue
			}
			isolated = true
			for _, rule := range policy.Spec.Ingress {
				allowed = allowed || kind == "Ingress" && w.isPeer(policy.Namespace, rule.From, f.from) && w.isPort(rule.Ports, f)
			}
			for _, rule := range policy.Spec.Egress {
				allowed = allowed || kind == "Egress" && w.isPeer(policy.Namespace, rule.To, f.to) && w.isPort(rule.Ports, f)
			}
		}
		if isolated && !allowed {
			return false
		}
	}
	return true
}

// dice draws from small ranges, so that selectors, blocks and ports often meet.
type dice struct{ *rand.Rand }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func upTo[T any](d dice, most int, draw func() T) (drawn []T) {
	for range d.IntN(most + 1) {
		drawn = append(drawn, draw())
	}
	return drawn
}

// addresses are those of one host in both families.
func (d dice) addresses() []string {
	node, host := d.IntN(2), 2+d.IntN(6)
	return []string{fmt.Sprintf("10.42.%d.%d", node, host), netip.MustParseAddr(fmt.Sprintf("fd42:%d::%d", node, host)).String()}
}

func (d dice) protocol() corev1.Protocol {
	return pick[corev1.Protocol](d, "TCP", "TCP", "UDP", "SCTP")
}
func (d dice) port() int32 { return 80 + d.Int32N(4) }

func (d dice) labels() map[string]string {
	labels := map[string]string{}
	for range d.IntN(3) {
		labels[pick(d, "k", "l")] = pick(d, "v", "w")
	}
	return labels
}

func (d dice) selector() *metav1.LabelSelector {
	e := metav1.LabelSelectorRequirement{Key: pick(d, "k", "l"), Operator: pick[metav1.LabelSelectorOperator](d, "In", "NotIn", "Exists", "DoesNotExist")}
	if e.Operator == "In" || e.Operator == "NotIn" {
		e.Values = []string{pick(d, "v", "w")}
	}
	return pick(d, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: d.labels()}, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{e}})
}

func (d dice) peer() networkingv1.NetworkPolicyPeer {
	family := d.IntN(2)
	around := func(hostBits ...int) string {
		address := netip.MustParseAddr(d.addresses()[family])
		return netip.PrefixFrom(address, max(0, address.BitLen()-pick(d, hostBits...))).String()
	}
	return pick(d, []networkingv1.NetworkPolicyPeer{
		{PodSelector: d.selector()}, {NamespaceSelector: d.selector()}, {PodSelector: d.selector(), NamespaceSelector: d.selector()},
		{IPBlock: &networkingv1.IPBlock{CIDR: around(0, 2, 3, 16, 128), Except: upTo(d, 3, func() string { return around(0, 1, 2) })}},
	}...)
}

func (d dice) policyPort() networkingv1.NetworkPolicyPort {
	first := d.port()
	port := pick(d, []networkingv1.NetworkPolicyPort{
		{}, {Port: new(intstr.FromInt32(first))}, {Port: new(intstr.FromInt32(first)), EndPort: new(first + d.Int32N(3))},
		{Port: new(intstr.FromString(pick(d, "web", "dns")))},
	}...)
	port.Protocol = new(d.protocol())
	return port
}

func (d dice) world() world {
	w := world{namespaces: map[string]*corev1.Namespace{"x": newNamespace("x"), "z": newNamespace("z")}}
	w.namespaces["x"].Labels, w.namespaces["z"].Labels = d.labels(), d.labels()
	for i, age := range d.Perm(24) {
		p := newPod(pick(d, "x", "z"), fmt.Sprint(i), d.addresses()...)
		p.Labels, p.CreationTimestamp, p.Spec.HostNetwork = d.labels(), metav1.Unix(int64(age), 0), d.IntN(10) == 0
		if d.IntN(10) == 0 {
			p.Status.Phase = pick(d, corev1.PodSucceeded, corev1.PodFailed)
		}
		w.pods = append(w.pods, withPort(withPort(p, "web", d.protocol(), d.port()), "dns", d.protocol(), d.port()))
	}
	for i := range 1 + d.IntN(4) {
		w.policies = append(w.policies, &networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: pick(d, "x", "z"), Name: fmt.Sprint(i)},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: *d.selector(),
				PolicyTypes: pick(d, [][]networkingv1.PolicyType{{"Ingress"}, {"Egress"}, {"Ingress", "Egress"}}...),
				Ingress: upTo(d, 2, func() networkingv1.NetworkPolicyIngressRule {
					return networkingv1.NetworkPolicyIngressRule{From: upTo(d, 3, d.peer), Ports: upTo(d, 3, d.policyPort)}
				}),
				Egress: upTo(d, 2, func() networkingv1.NetworkPolicyEgressRule {
					return networkingv1.NetworkPolicyEgressRule{To: upTo(d, 3, d.peer), Ports: upTo(d, 3, d.policyPort)}
				}),
			},
		})
	}
	return w
}

func TestCompileAgreesWithTheSpec(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(500) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		w := d.world()
		objects := w.objects()
		rules := compileObjects(objects)
		for range 300 {
			family := d.IntN(2)
			f := flow{netip.MustParseAddr(d.addresses()[family]), netip.MustParseAddr(d.addresses()[family]), d.protocol(), d.port()}
			want := w.admits(f)
			if verdicts[want]++; rules.admits(f) != want {
				text, _ := yaml.Marshal(objects)
				t.Fatalf("seed %d: %v: admitted is %t, want %t, in\n%s", seed, f, !want, want, text)
			}
		}
		// Otherwise the table would be written again for no reason.
		d.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		if !reflect.DeepEqual(rules, compileObjects(objects)) {
			t.Fatalf("seed %d: the rules depend on the order of the objects", seed)
		}
	}
	if verdicts[true] > 4*verdicts[false] || verdicts[false] > 4*verdicts[true] {
		t.Errorf("the random flows are too one-sided to show much: %v", verdicts)
	}
}
