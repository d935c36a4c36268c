package nodestate

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func TestSettle(t *testing.T) {
	type input struct {
		v1.Spec
		facts.Facts
	}
	card := func(prefixes ...string) (network facts.Network) {
		for _, prefix := range prefixes {
			network.Addresses = append(network.Addresses, facts.Address{Prefix: netip.MustParsePrefix(prefix), Link: "eth0"})
		}
		return network
	}
	fixed := func(key, now, was string) string {
		return fmt.Sprintf("error fixed-at-first-boot: %s is %s, but it was %s at this node's first boot and cannot change", key, now, was)
	}
	const firstBoot, later = true, false
	const same, unfit = "edge-01 systemd 192.0.2.10", " cannot be a node's name, which has at most 63 letters, digits, '-' and '.'"
	const lost = "error address-lost: this node's address was 192.0.2.10 on the link eth0, which has no IPv4 address now"
	long := strings.Repeat("a", 64)
	for _, test := range []struct {
		name          string
		first         bool
		change        func(*input)
		node, problem string
	}{
		{"plain", firstBoot, func(*input) {}, same, ""},
		{"no systemd", firstBoot, func(in *input) { in.Systemd = false }, "edge-01 cgroupfs 192.0.2.10", ""},
		{"capitals", firstBoot, func(in *input) { in.Hostname = "Edge-01." }, same, `warning hostname-differs: the host is named "Edge-01." and the node is named "edge-01"`},
		{"unfit name", firstBoot, func(in *input) { in.Hostname = "a_b" }, "a_b systemd 192.0.2.10", `error node-name: the host name "a_b"` + unfit},
		{"long name", firstBoot, func(in *input) { in.Hostname = long }, long + " systemd 192.0.2.10", `error node-name: the host name "` + long + `"` + unfit},
		{"named", firstBoot, func(in *input) { in.Hostname, in.NodeName = "a_b", "edge-01" }, same, ""},
		{"nothing changed", later, func(*input) {}, same, ""},
		{"host renamed", later, func(in *input) { in.Hostname = "a_b" }, same, `warning hostname-differs: the host is named "a_b" and the node is named "edge-01"`},
		{"name confirmed", later, func(in *input) { in.Hostname, in.NodeName = "other", "edge-01" }, same, ""},
		{"nodeName", later, func(in *input) { in.NodeName = "other" }, same, fixed("nodeName", "other", "edge-01")},
		{"systemd gone", later, func(in *input) { in.Systemd = false }, same, "error cgroup-driver: this node was set up with the systemd cgroup driver, and systemd is not running"},
		{"address added", later, func(in *input) { in.Network = card("192.0.2.9/24", "192.0.2.10/24") }, same, ""},
		{"address changed", later, func(in *input) { in.Network = card("192.0.2.9/24") }, "edge-01 systemd 192.0.2.9", ""},
		{"no address", later, func(in *input) { in.Network = card() }, same, lost},
		{"only another link has one", later, func(in *input) { in.Network = network("wg0=198.51.100.1/24") }, same, lost},
		{"the link has a new one", later, func(in *input) { in.Network = network("wg0=198.51.100.1/24 eth0=192.0.2.9/24") }, "edge-01 systemd 192.0.2.9", ""},
		{"nodeIP", later, func(in *input) { in.NodeIP, in.Network = "192.0.2.9", card("192.0.2.10/24", "192.0.2.9/24") }, "edge-01 systemd 192.0.2.9", ""},
		{"absent nodeIP", later, func(in *input) { in.NodeIP = "192.0.2.9" }, same, "error node-address: nodeIP is 192.0.2.9, and no link that is up has that address"},
	} {
		in := input{
			v1.Spec{ClusterDomain: "cluster.local", ServiceCIDR: "10.43.0.0/16", PodCIDR: "10.42.0.0/16", Flannel: v1.Flannel{Backend: clusterinfo.VXLAN}},
			facts.Facts{Hostname: "edge-01", Systemd: true, Network: card("192.0.2.10/24")},
		}
		test.change(&in)
		stored, want := new(sample()), sample()
		if test.first {
			stored, want = nil, Record{Role: clusterinfo.Server, Fixed: want.Fixed}
		}
		if want.Link = "eth0"; stored != nil {
			stored.Link = "eth0"
		}
		got, problems := Settle(stored, clusterinfo.Server, in.Spec, in.Facts)
		node := strings.Fields(test.node)
		if want.NodeName, want.CgroupDriver, want.Address = node[0], node[1], netip.MustParseAddr(node[2]); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", test.name, got, want)
		}
		said := ""
		for _, p := range problems {
			said += fmt.Sprintf("%s %s: %s", p.Severity, p.Code, p.Message)
		}
		if said != test.problem {
			t.Errorf("%s:\ngot  %s\nwant %s", test.name, said, test.problem)
		}
	}
}

// network has an address for each word such as "eth0=192.0.2.1/24".
func network(text string) (n facts.Network) {
	for word := range strings.FieldsSeq(text) {
		link, prefix, _ := strings.Cut(word, "=")
		n.Addresses = append(n.Addresses, facts.Address{Prefix: netip.MustParsePrefix(prefix), Link: link})
	}
	return n
}

func TestAddressesOfEachFamily(t *testing.T) {
	const four, six, both = "10.42.0.0/16", "fd42::/56", "10.42.0.0/16,fd42::/56"
	const links = "eth1=fd00::1/64 eth0=192.0.2.10/24 eth0=2001:db8::10/64 eth1=198.51.100.1/24"
	for _, test := range []struct{ ranges, links, nodeIP, vip, want string }{
		{both, links, "", "", "[192.0.2.10 2001:db8::10]"},
		{six + "," + four, links, "", "", "[fd00::1 198.51.100.1]"},
		{six, links, "2001:db8::10", "", "[2001:db8::10]"},
		{both, links, "fd00::1,198.51.100.1", "", "[198.51.100.1 fd00::1]"},
		{both, links, "192.0.2.10,fd00::1", "", "the cluster is dual-stack, and eth0, the link of 192.0.2.10, lacks the node's IPv6 address"},
		{six, "eth0=192.0.2.10/24", "", "", "this host has no IPv6 address that a node can use"},
		{four, links, "fd00::1", "", "nodeIP has fd00::1, and the cluster's podCIDR 10.42.0.0/16 has no IPv6 range"},
		{four, "eth0=192.0.2.9/32 " + links, "", "192.0.2.9", "[192.0.2.10]"},
		{four, links, "192.0.2.10", "192.0.2.10", "nodeIP has 192.0.2.10, which vip.address or vip.pool moves between servers"},
	} {
		spec := v1.Spec{NodeName: "a", NodeIP: test.nodeIP, PodCIDR: test.ranges, ServiceCIDR: test.ranges, VIP: v1.VIP{Address: test.vip}}
		record, problems := Settle(nil, clusterinfo.Agent, spec, facts.Facts{Network: network(test.links)})
		got := fmt.Sprint(record.Addresses())
		if len(problems) > 0 {
			got = problems[0].Message
		}
		if got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestOnlyANodeThatWasNotLetInMayBecomeAnother(t *testing.T) {
	for want, change := range map[string]func(*Record){
		"agent other []": func(r *Record) { r.Join.Enrolled = false },
		"server edge-01 [fixed-at-first-boot role]":         func(*Record) {},
		"server edge-01 [fixed-at-first-boot role removed]": func(r *Record) { r.Removed = true },
	} {
		stored := sample()
		stored.KeyID, stored.Join = "key", Join{CA: "ca", Enrolled: true}
		change(&stored)
		spec := v1.Spec{NodeName: "other", PodCIDR: "10.1.0.0/16", ServiceCIDR: "10.2.0.0/16"}
		record, problems := Settle(&stored, clusterinfo.Agent, spec, facts.Facts{Systemd: true, Network: network("eth0=192.0.2.10/24")})
		var codes []string
		for _, problem := range problems {
			codes = append(codes, string(problem.Code))
		}
		if got := fmt.Sprintf("%s %s %s", record.Role, record.NodeName, codes); got != want || record.KeyID != "key" || record.Join != stored.Join {
			t.Errorf("got %s and %+v, want %s", got, record, want)
		}
	}
}
