package netpol

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/knftables"
	"sigs.k8s.io/yaml"
)

const thisNode = "here"

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func localSubnets() []netip.Prefix { return prefixes("10.42.0.0/24", "fd42::/64") }

// newPod has the label app=name, and is on this node if its first address says so.
func newPod(namespace, name string, addresses ...string) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels.Set{"app": name}},
		Spec:       corev1.PodSpec{NodeName: "there"},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	for _, address := range addresses {
		p.Status.PodIPs = append(p.Status.PodIPs, corev1.PodIP{IP: address})
	}
	if inAny(localSubnets(), netip.MustParseAddr(addresses[0])) {
		p.Spec.NodeName = thisNode
	}
	return p
}

func inAny(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
}

func withPort(p *corev1.Pod, name string, protocol corev1.Protocol, number int32) *corev1.Pod {
	p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Ports: []corev1.ContainerPort{{Name: name, Protocol: protocol, ContainerPort: number}}})
	return p
}

func newNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{"team": name}}}
}

// newPolicy is in the namespace x.
func newPolicy(t *testing.T, name, spec string) *networkingv1.NetworkPolicy {
	t.Helper()
	policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "x", Name: name}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &policy.Spec); err != nil {
		t.Fatal(err)
	}
	return policy
}

func compileObjects(objects []runtime.Object) ruleset {
	var c cluster
	for _, object := range objects {
		once, _ := trim(object)
		twice, _ := trim(once)
		switch o := twice.(type) {
		case *pod:
			c.pods = append(c.pods, o)
		case *namespace:
			c.namespaces = append(c.namespaces, o)
		case *networkingv1.NetworkPolicy:
			c.policies = append(c.policies, o)
		}
	}
	return compile(c, thisNode, localSubnets())
}

// flow is the first packet of a connection.
type flow struct {
	from, to netip.Addr
	protocol corev1.Protocol
	port     int32
}

// admits reads a ruleset as its type's comments say.
func (r ruleset) admits(f flow) bool {
	number, _ := protocolOf(f.protocol)
	passes := func(d direction, own, peer netip.Addr) bool {
		i := slices.IndexFunc(r.members, func(m member) bool { return m.address == own })
		if i < 0 {
			return !inAny(r.subnets, own)
		}
		for _, g := range r.members[i].grants[d] {
			for _, a := range r.grants[g] {
				inRange := slices.ContainsFunc(a.ports, func(p portRange) bool { return p.protocol == number && p.first <= f.port && f.port <= p.last })
				if (a.anyPeer || covers(a.peers, peer)) && (a.anyPort || inRange || slices.Contains(a.endpoints, endpoint{f.to, number, f.port})) {
					return true
				}
			}
		}
		return len(r.members[i].grants[d]) == 0
	}
	return passes(egress, f.from, f.to) && passes(ingress, f.to, f.from)
}

func TestCompile(t *testing.T) {
	addresses := map[string]string{
		"a": "10.42.0.2", "b": "10.42.0.3", "c": "10.42.0.4", "far": "10.42.1.2", "new": "10.42.0.99", "out": "192.0.2.1", "out2": "192.0.2.200",
		"a6": "fd42::2", "b6": "fd42::3", "c6": "fd42::4", "new6": "fd42::99",
	}
	const toA, fromA = "podSelector: {matchLabels: {app: a}}, ", "podSelector: {matchLabels: {app: a}}, policyTypes: [Egress], "
	const fromB = toA + "ingress: [{from: [{podSelector: {matchLabels: {app: b}}}]}]"
	at := func(second int64) metav1.Time { return metav1.NewTime(time.Unix(second, 0)) }
	type pods = map[string]*corev1.Pod
	for _, c := range []struct {
		name     string
		policies []string
		change   func(pods)
		// Flows are "from to [port [protocol]]", with TCP port 80 as the default.
		allowed, denied string
	}{
		{name: "no policy", allowed: "a b, new a, out new"},
		{name: "any policy closes unknown addresses", policies: []string{"podSelector: {matchLabels: {app: none}}"},
			allowed: "a b, out a, far out", denied: "new a, a new, new out, new6 a6"},
		{name: "ingress is the default type", policies: []string{""}, allowed: "a c, a out, c far", denied: "a b, c a, out a, c6 a6"},
		{name: "egress rules imply their type", policies: []string{toA + "egress: [{ports: [{port: 53}]}]"}, allowed: "a b 53", denied: "a b, b a"},
		{name: "rules of a type that is not listed", policies: []string{fromA + "ingress: [{ports: [{port: 1}]}]"}, allowed: "b a", denied: "a b, a out"},
		{name: "pod selector", policies: []string{fromB}, allowed: "b a, b6 a6", denied: "c a, far a, c6 a6"},
		{name: "pod selector keeps to its namespace", policies: []string{toA + "ingress: [{from: [{podSelector: {}}]}]"}, allowed: "b a", denied: "c a"},
		{name: "every namespace is not everywhere", policies: []string{toA + "ingress: [{from: [{namespaceSelector: {}}]}]"}, allowed: "b a, c a, far a", denied: "out a"},
		{name: "both selectors", policies: []string{toA + "ingress: [{from: [{namespaceSelector: {matchLabels: {team: z}}, podSelector: {matchLabels: {app: far}}}]}]"},
			allowed: "far a", denied: "c a, b a"},
		{name: "a namespace that is not known yet", policies: []string{toA + "ingress: [{from: [{namespaceSelector: {matchExpressions: [{key: team, operator: DoesNotExist}]}}]}]"},
			change: func(p pods) { p["far"].Namespace = "unseen" }, denied: "far a"},
		{name: "except", policies: []string{fromA + "egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [192.0.2.128/25, 10.42.0.3/32]}}]}]"},
			allowed: "a out, a c", denied: "a out2, a b, a6 c6"},
		{name: "except binds only its own block", policies: []string{fromA + "egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/25]}}, {ipBlock: {cidr: 192.0.2.1/32}}]}]"},
			allowed: "a out, a out2", denied: "a b"},
		{name: "port ranges and protocols", policies: []string{toA + "ingress: [{ports: [{port: 80, endPort: 82}, {protocol: UDP}, {protocol: SCTP, port: 9}]}]"},
			allowed: "b a 80, b a 82, b a 7 UDP, b a 9 SCTP", denied: "b a 79, b a 83, b a 9, b a 80 SCTP"},
		{name: "named ingress port", policies: []string{"ingress: [{ports: [{port: web}]}]"}, allowed: "c a 80, c b 81", denied: "c a 81, c b 80, c a 80 UDP"},
		{name: "named egress port", policies: []string{fromA + "egress: [{ports: [{port: web}]}]"}, allowed: "a b 81, a far 82, a6 b6 81", denied: "a b 80, a c 80, a out 80"},
		{name: "named ports of sidecars", policies: []string{toA + "ingress: [{ports: [{port: side}, {port: setup}]}]"},
			change: func(p pods) {
				p["a"].Spec.InitContainers = []corev1.Container{
					{Ports: []corev1.ContainerPort{{Name: "setup", ContainerPort: 1}}},
					{Ports: []corev1.ContainerPort{{Name: "side", ContainerPort: 2}}, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
				}
			}, allowed: "b a 2", denied: "b a 1"},
		{name: "policies add up", policies: []string{"", fromB}, allowed: "b a", denied: "c a, a b"},
		{name: "both ends must agree", policies: []string{fromB, "policyTypes: [Egress]"}, denied: "b a"},
		{name: "terminating pods", policies: []string{fromB},
			change: func(p pods) { p["a"].DeletionTimestamp, p["b"].DeletionTimestamp = new(at(1)), new(at(1)) }, allowed: "b a", denied: "c a"},
		{name: "finished pods", policies: []string{toA + "ingress: [{from: [{namespaceSelector: {}}]}]"},
			change:  func(p pods) { p["far"].Status.Phase, p["c"].Status.Phase = corev1.PodSucceeded, corev1.PodFailed },
			allowed: "b a", denied: "far a, b c"},
		{name: "host network", policies: []string{toA + "ingress: [{from: [{namespaceSelector: {}}]}]"},
			change: func(p pods) { p["far"].Spec.HostNetwork = true }, denied: "far a"},
		{name: "a newer pod takes an address", policies: []string{fromB},
			change: func(p pods) {
				p["heir"] = newPod("x", "heir", addresses["b"])
				p["b"].CreationTimestamp, p["heir"].CreationTimestamp = at(1), at(2)
			}, allowed: "b6 a6", denied: "b a"},
		{name: "newer means started later", policies: []string{fromB},
			change: func(p pods) {
				p["gone"] = newPod("x", "gone", addresses["b"])
				p["b"].CreationTimestamp, p["gone"].CreationTimestamp, p["b"].Status.StartTime = at(1), at(2), new(at(3))
			}, allowed: "b a"},
		{name: "unreadable rules allow nothing", policies: []string{toA + `ingress: [{from: [{}, {ipBlock: {cidr: bad}}, {ipBlock: {cidr: 0.0.0.0/0, except: [bad]}},
			{podSelector: {matchExpressions: [{key: app, operator: Bad}]}}]}, {ports: [{protocol: ICMP}, {port: 80, endPort: 70000}]}]`}, denied: "b a, out a"},
		{name: "an unreadable subject closes the namespace", policies: []string{"podSelector: {matchExpressions: [{key: app, operator: Bad}]}, ingress: [{}]"},
			allowed: "a c", denied: "c a, c b"},
	} {
		t.Run(c.name, func(t *testing.T) {
			all := pods{
				"a":   withPort(newPod("x", "a", addresses["a"], addresses["a6"]), "web", "TCP", 80),
				"b":   withPort(newPod("x", "b", addresses["b"], addresses["b6"]), "web", "TCP", 81),
				"c":   newPod("z", "c", addresses["c"], addresses["c6"]),
				"far": withPort(newPod("z", "far", addresses["far"]), "web", "TCP", 82),
			}
			if c.change != nil {
				c.change(all)
			}
			objects := []runtime.Object{newNamespace("x"), newNamespace("z")}
			for _, p := range all {
				objects = append(objects, p)
			}
			for i, spec := range c.policies {
				objects = append(objects, newPolicy(t, fmt.Sprint(i), spec))
			}
			rules := compileObjects(objects)
			for want, flows := range map[bool]string{true: c.allowed, false: c.denied} {
				for text := range strings.FieldsFuncSeq(flows, func(r rune) bool { return r == ',' }) {
					var from, to string
					f := flow{protocol: "TCP", port: 80}
					_, _ = fmt.Sscan(text, &from, &to, &f.port, &f.protocol) // what is left out keeps its default
					f.from, f.to = netip.MustParseAddr(addresses[from]), netip.MustParseAddr(addresses[to])
					if got := rules.admits(f); got != want {
						t.Errorf("%s: admitted is %t, want %t", text, got, want)
					}
				}
			}
		})
	}
}

func TestBlocksBecomeSeparateSpans(t *testing.T) {
	for _, c := range []struct{ blocks, want string }{
		{"10.0.0.0/8 10.1.0.0/16 11.0.0.0/8", "10.0.0.0-11.255.255.255"},
		{"10.0.0.77/24", "10.0.0.0-10.0.0.255"},
		{"0.0.0.0/0,0.0.0.0/8,255.255.255.255/32", "1.0.0.0-255.255.255.254"},
		{"10.0.0.0/24,10.0.0.0/25,10.0.0.64/26,10.0.0.254/32", "10.0.0.128-10.0.0.253 10.0.0.255-10.0.0.255"},
		{"10.0.0.0/24,10.0.0.0/25,10.0.0.128/25", ""},
		{"::/0,0.0.0.0/0 0.0.0.0/0", "0.0.0.0-255.255.255.255 ::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"},
	} {
		var spans []span
		for block := range strings.FieldsSeq(c.blocks) {
			parts := strings.Split(block, ",")
			spans = append(spans, blockSpans(&networkingv1.IPBlock{CIDR: parts[0], Except: parts[1:]})...)
		}
		var got []string
		for _, s := range merge(spans) {
			got = append(got, s.first.String()+"-"+s.last.String())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.blocks, got, c.want)
		}
	}
}

func scriptOf(rules ruleset) string {
	tx := knftables.NewFake(knftables.InetFamily, Table).NewTransaction()
	rules.program("0").addTo(tx)
	return tx.String()
}

func TestWithNoPolicyOnlyThePerimeterHasAHook(t *testing.T) {
	if script := scriptOf(compileObjects([]runtime.Object{newPod("x", "a", "10.42.0.2")})); strings.Count(script, "hook") != 1 || !strings.Contains(script, "arriving {") {
		t.Errorf("packets pass through:\n%s", script)
	}
}

func TestNamesStayOutOfTheScript(t *testing.T) {
	policy := newPolicy(t, "theirs", "podSelector: {matchLabels: {app: theirs}}, ingress: [{from: [{podSelector: {}}], ports: [{port: theirs}]}]")
	policy.Namespace = "theirs"
	script := scriptOf(compileObjects([]runtime.Object{policy, withPort(newPod("theirs", "theirs", "10.42.0.2"), "theirs", "TCP", 80)}))
	if strings.Contains(script, "theirs") || !strings.Contains(script, "10.42.0.2 . 6 . 80") {
		t.Errorf("want the port by number and no name in:\n%s", script)
	}
}
