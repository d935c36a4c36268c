package nodelb

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func node(name, address, free, used string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{freeAnnotation: free, usedAnnotation: used}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}, {Type: corev1.NodeHostName, Address: name}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// service makes a LoadBalancer Service. Names sort as ages do.
func service(name string, ports ...int32) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}},
	}
	for _, number := range ports {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: number, Protocol: corev1.ProtocolTCP})
	}
	return s
}

func publishedAt(s *corev1.Service, addresses ...string) *corev1.Service {
	s.Status = verdict{service: s, addresses: addresses}.status()
	return s
}

func TestDecide(t *testing.T) {
	const both = "[10.0.0.1 10.0.0.2]"
	for name, c := range map[string]struct {
		change func(in *state, s *corev1.Service)
		want   string
	}{
		"by default":              {func(*state, *corev1.Service) {}, both},
		"a listener":              {func(in *state, _ *corev1.Service) { in.nodes[0] = node("a", "10.0.0.1", "", "80/TCP") }, "[10.0.0.2] PortInUse"},
		"a listener for UDP":      {func(in *state, _ *corev1.Service) { in.nodes[0].Annotations[usedAnnotation] = "80/UDP" }, both},
		"a node has not reported": {func(in *state, _ *corev1.Service) { in.nodes[0].Annotations = nil }, "[10.0.0.2]"},
		"a new port is not reported yet": {func(_ *state, s *corev1.Service) {
			publishedAt(s, "10.0.0.1").Spec.Ports[0].Port = 81
		}, "[10.0.0.1]"},
		"a node claims another's address": {func(in *state, _ *corev1.Service) {
			in.nodes = []*corev1.Node{node("a", "10.0.0.1", "", "80/TCP"), node("liar", "10.0.0.1", "80/TCP", "")}
		}, "[] PortInUse"},
		"a node claims a Service's address": {func(in *state, _ *corev1.Service) { in.nodes[0] = node("a", "10.43.0.1", "80/TCP", "") }, "[10.0.0.2]"},
		"a dead node":                       {func(in *state, _ *corev1.Service) { in.nodes[0].Status.Conditions = nil }, "[10.0.0.2]"},
		"all nodes seem dead": {func(in *state, _ *corev1.Service) {
			in.nodes[0].Status.Conditions, in.nodes[1].Status.Conditions = nil, nil
		}, both},
		"an excluded node": {func(in *state, _ *corev1.Service) {
			in.nodes[1].Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""}
		}, "[10.0.0.1]"},
		"one public address":   {func(in *state, _ *corev1.Service) { in.nodes[0] = node("a", "203.0.113.1", "80/TCP", "") }, "[10.0.0.2]"},
		"only a public one":    {func(in *state, _ *corev1.Service) { in.nodes = []*corev1.Node{node("a", "203.0.113.1", "80/TCP", "")} }, "[] NoPrivateAddress"},
		"an address of a VPN":  {func(in *state, _ *corev1.Service) { in.nodes = []*corev1.Node{node("a", "100.100.1.1", "80/TCP", "")} }, "[100.100.1.1]"},
		"the other family":     {func(in *state, _ *corev1.Service) { in.nodes[0] = node("a", "fd00::1", "80/TCP", "") }, "[10.0.0.2]"},
		"closed":               {func(in *state, _ *corev1.Service) { in.policy.Closed = "why" }, "[] NotEnabled"},
		"closed since":         {func(in *state, s *corev1.Service) { in.policy.Closed = "why"; publishedAt(s, "10.0.0.1") }, both},
		"standing aside":       {func(in *state, _ *corev1.Service) { in.policy.StandsAside = true }, "no verdict"},
		"standing aside since": {func(in *state, s *corev1.Service) { in.policy.StandsAside = true; publishedAt(s, "10.0.0.1") }, "[]"},
		"a class":              {func(_ *state, s *corev1.Service) { s.Spec.LoadBalancerClass = new("other") }, "no verdict"},
		"all addresses": {func(in *state, _ *corev1.Service) {
			in.policy.Addresses, in.nodes[0] = clusterinfo.AllAddresses, node("a", "203.0.113.1", "80/TCP", "")
		}, "[10.0.0.2 203.0.113.1]"},
		"another controller has overwritten ours": {func(_ *state, s *corev1.Service) {
			publishedAt(s, "10.0.0.1").Status.LoadBalancer.Ingress[0].IP = "10.0.0.99"
		}, "[10.0.0.99]"},
		"another controller keeps clearing ours": {func(in *state, s *corev1.Service) { in.contested = sets.New(s.UID) }, "[] OtherController"},
		"an older Service":                       {func(in *state, _ *corev1.Service) { in.services = append(in.services, service("a", 80)) }, "[] PortInUse"},
		"a newer Service that has an address": {func(in *state, _ *corev1.Service) {
			in.services = append(in.services, publishedAt(service("z", 80), "10.0.0.2"))
		}, "[10.0.0.1] PortInUse"},
		"another Service's node port": {func(in *state, _ *corev1.Service) {
			other := service("z", 1)
			other.Spec.Type, other.Spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, 80
			in.services = append(in.services, other)
		}, "[] PortInUse"},
		"Local": {func(in *state, s *corev1.Service) {
			s.Spec.ExternalTrafficPolicy, in.podsOn = corev1.ServiceExternalTrafficPolicyLocal, map[string]sets.Set[string]{"ns/m": sets.New("b")}
		}, "[10.0.0.2]"},
		"Local while its pod restarts": {func(_ *state, s *corev1.Service) {
			publishedAt(s, "10.0.0.2").Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}, "[10.0.0.2]"},
		"host ports in a closed cluster": {func(in *state, s *corev1.Service) {
			in.policy.Closed, s.Spec.LoadBalancerClass, in.podsOn = "why", new(HostPortsClass), map[string]sets.Set[string]{"ns/m": sets.New("a")}
		}, "[10.0.0.1]"},
		"it asks for a node's address": {func(_ *state, s *corev1.Service) { s.Spec.LoadBalancerIP = "10.0.0.2" }, "[10.0.0.2]"},
		"it asks for another address":  {func(_ *state, s *corev1.Service) { s.Spec.LoadBalancerIP = "10.0.0.9" }, "[] NotANodeAddress"},
		"SCTP":                         {func(_ *state, s *corev1.Service) { s.Spec.Ports[0].Protocol = corev1.ProtocolSCTP }, "[] UnsupportedProtocol"},
	} {
		s := service("m", 80)
		in := state{
			policy: Policy{Inside: clusterinfo.MustRanges("10.43.0.0/16")}, services: []*corev1.Service{s},
			nodes: []*corev1.Node{node("a", "10.0.0.1", "80/TCP", ""), node("b", "10.0.0.2", "80/TCP", "")},
		}
		c.change(&in, s)
		got := "no verdict"
		for _, v := range decide(in) {
			if v.service == s {
				got = strings.TrimSpace(fmt.Sprint(shown(&corev1.Service{Status: v.status()}), " ", v.reason))
			}
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestRandomServicesComeToRestWithoutSharingAPort(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		in := state{nodes: []*corev1.Node{node("a", "10.0.0.1", "1/TCP,2/TCP,3/TCP", "4/TCP"), node("b", "10.0.0.2", "1/TCP,2/TCP,4/TCP", "3/TCP")}}
		for i := range 5 {
			// Edits can leave Services with any addresses.
			s := service(fmt.Sprint(i), slices.Compact([]int32{1 + random.Int32N(4), 1 + random.Int32N(4)})...)
			in.services = append(in.services, publishedAt(s, []string{"10.0.0.1", "10.0.0.2"}[random.IntN(3):]...))
		}
		for round, changed := 0, true; changed; round++ {
			if changed = false; round > 10 {
				t.Fatalf("seed %d: the addresses keep changing", seed)
			}
			for _, v := range decide(in) {
				changed = changed || !slices.Equal(v.addresses, shown(v.service))
				v.service.Status = v.status()
			}
		}
		taken := sets.New(socket{"10.0.0.1", "4/TCP"}, socket{"10.0.0.2", "3/TCP"})
		for _, s := range in.services {
			for _, address := range shown(s) {
				for _, p := range portsOf(s) {
					if taken.Has(socket{address, p}) {
						t.Fatalf("seed %d: %s takes %s at %s", seed, s.Name, p, address)
					}
					taken.Insert(socket{address, p})
				}
			}
		}
	}
}

func TestPolicyOf(t *testing.T) {
	strict := profile.Profile{Name: "strict", APIServerFlags: []profile.Flag{{Name: "--enable-admission-plugins", Value: "A,DenyServiceExternalIPs"}}}
	for name, c := range map[string]struct {
		change        func(*render.Input)
		closed, aside bool
	}{
		"a new cluster":       {func(*render.Input) {}, false, false},
		"an upgraded cluster": {func(in *render.Input) { in.Node.BalancesByDefault = false }, true, false},
		"with the key":        {func(in *render.Input) { in.Node.BalancesByDefault, in.Config.LoadBalancer.Addresses = false, "private" }, false, false},
		"a strict profile":    {func(in *render.Input) { in.Profiles, in.Config.Profile = append(in.Profiles, strict), "strict" }, true, false},
		"a pool":              {func(in *render.Input) { in.Config.VIP.Pool = []string{"10.0.0.9"} }, false, true},
		"a cloud":             {func(in *render.Input) { in.Config.CloudProvider.Name = "external" }, false, true},
		"disabled":            {func(in *render.Input) { in.Config.Disable = []string{"load-balancer"} }, false, true},
	} {
		in := rendertest.Server(t, "/")
		in.Node.BalancesByDefault = true
		c.change(&in)
		if p := PolicyOf(in); (p.Closed != "") != c.closed || p.StandsAside != c.aside {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestWhatANodeReports(t *testing.T) {
	r := Reporter{Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, Own: []render.Port{{Number: 6443}}, lastUsed: map[port]time.Time{}}
	at := func(address string, udp bool) facts.Listener {
		return facts.Listener{AddrPort: netip.MustParseAddrPort(address), UDP: udp}
	}
	services := []*corev1.Service{service("a", 22, 53, 81, 6443), publishedAt(service("b", 80), "10.0.0.1")}
	withHostPort := func(port int32, phase corev1.PodPhase) *corev1.Pod {
		return onlyPorts(&corev1.Pod{
			Spec:   corev1.PodSpec{InitContainers: []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: port, Protocol: corev1.ProtocolTCP}}}}},
			Status: corev1.PodStatus{Phase: phase},
		})
	}
	pods, start := []*corev1.Pod{withHostPort(81, corev1.PodPending), withHostPort(53, corev1.PodSucceeded)}, time.Now()
	open := []facts.Listener{at("[::]:22", false), at("127.0.0.53:53", false), at("10.0.0.1:123", true), at("0.0.0.0:40000", true)}
	busy := report{free: "53/TCP,80/TCP", used: "123/UDP,22/TCP,6443/TCP,80/TCP,81/TCP"}
	if got := r.assess(start, services, pods, open); got != busy {
		t.Errorf("got %+v, want %+v", got, busy)
	}
	if got := r.assess(start.Add(keptFor/2), services, nil, nil); got != busy {
		t.Errorf("while the programs restart: got %+v", got)
	}
	if got, want := r.assess(start.Add(keptFor), services, nil, nil), (report{"22/TCP,53/TCP,80/TCP,81/TCP", "6443/TCP,80/TCP"}); got != want {
		t.Errorf("once they have gone: got %+v, want %+v", got, want)
	}
}
