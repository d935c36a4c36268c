package podnet

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func node(name, subnets, addresses string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{PodCIDRs: strings.Fields(subnets)}}
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "203.0.113.1"}}
	for address := range strings.FieldsSeq(addresses) {
		n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
	}
	return n
}

func TestPeerOf(t *testing.T) {
	for _, test := range []struct{ subnets, addresses, want string }{
		{"10.42.1.0/24", "192.0.2.1 192.0.2.2", "[10.42.1.0/24] [192.0.2.1]"},
		{"fd42::/64 10.42.1.0/24", "192.0.2.1 2001:db8::1", "[fd42::/64 10.42.1.0/24] [2001:db8::1 192.0.2.1]"},
		{"fd42::/64", "nonsense ::1 fe80::1 ::ffff:192.0.2.1 2001:db8::1", "[fd42::/64] [2001:db8::1]"},
		{"10.42.1.0/24 fd42::/64", "192.0.2.1", ""},
		{"10.42.1.0/24", "", ""},
		{"", "192.0.2.1", ""},
		{"nonsense", "192.0.2.1", ""},
	} {
		got := ""
		if p, complete := peerOf(node("a", test.subnets, test.addresses)); complete {
			got = fmt.Sprint(p.subnets, p.addresses)
		}
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestChanges(t *testing.T) {
	only := func(name, address string) map[string]peer {
		p, _ := peerOf(node(name, "10.42.1.0/24", address))
		return map[string]peer{name: p}
	}
	a := only("a", "192.0.2.1")
	for name, test := range map[string]struct {
		before, now map[string]peer
		again, want []string
	}{
		"nothing":              {a, only("a", "192.0.2.1"), nil, nil},
		"joined":               {nil, a, nil, []string{"add 192.0.2.1"}},
		"left, with no route":  {a, nil, []string{"a"}, []string{"remove 192.0.2.1"}},
		"moved":                {a, only("a", "192.0.2.2"), nil, []string{"remove 192.0.2.1", "add 192.0.2.2"}},
		"its subnet is reused": {a, only("b", "192.0.2.2"), nil, []string{"remove 192.0.2.1", "add 192.0.2.2"}},
		"its route has gone":   {a, a, []string{"a"}, []string{"add 192.0.2.1"}},
	} {
		var got []string
		for _, event := range (&leases{config: &subnet.Config{}}).changes(test.before, test.now, test.again) {
			got = append(got, fmt.Sprint(map[lease.EventType]string{lease.EventAdded: "add ", lease.EventRemoved: "remove "}[event.Type], event.Lease.Attrs.PublicIP))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// Nodes of different builds must agree on each other's hardware addresses.
func TestLeaseOfADualStackNode(t *testing.T) {
	p, _ := peerOf(node("a", "fd42::/64 10.42.1.0/24", "192.0.2.1 2001:db8::1"))
	l := (&leases{config: &subnet.Config{BackendType: "vxlan"}}).leaseOf(p)
	got := fmt.Sprintf("%s %t %s %s %s, %t %s %s %s", l.Attrs.BackendType,
		l.EnableIPv4, l.Subnet, l.Attrs.PublicIP, l.Attrs.BackendData, l.EnableIPv6, l.IPv6Subnet, l.Attrs.PublicIPv6, l.Attrs.BackendV6Data)
	const tunnel = ` {"VNI":1,"VtepMAC":"02:ca:97:81:12:ca"}`
	if want := "vxlan true 10.42.1.0/24 192.0.2.1" + tunnel + ", true fd42::/64 2001:db8::1" + tunnel; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnlySubnetsThatANodeMayHaveAreRouted(t *testing.T) {
	var all []*corev1.Node
	for age, n := range [][2]string{
		{"same", "10.42.1.0/24"}, {"within", "10.42.1.128/25"}, {"around", "10.42.0.0/20"}, {"wider", "10.42.0.0/15"},
		{"hosts", "192.0.2.0/24"}, {"other family", "fd42::/64"}, {"younger", "10.42.2.0/24"}, {"oldest", "10.42.1.0/24"},
	} {
		all = append(all, node(n[0], n[1], "192.0.2.1 2001:db8::1"))
		all[age].CreationTimestamp = metav1.Unix(int64(100-age), 0)
	}
	if got := slices.Sorted(maps.Keys(routable(all, clusterinfo.MustRanges("10.42.0.0/16")))); !slices.Equal(got, []string{"oldest", "younger"}) {
		t.Errorf("routed: %q", got)
	}
}
