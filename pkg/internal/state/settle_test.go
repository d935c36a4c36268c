package state

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host"
)

func TestSettle(t *testing.T) {
	type input struct {
		v1.Spec
		host.Facts
	}
	card := func(prefixes ...string) (network host.Network) {
		for _, prefix := range prefixes {
			network.Addresses = append(network.Addresses, host.Address{Prefix: netip.MustParsePrefix(prefix), Link: "eth0"})
		}
		return network
	}
	fixed := func(key, now, was string) string {
		return fmt.Sprintf("error fixed-at-first-boot: %s is %s, but it was %s at this node's first boot and cannot change", key, now, was)
	}
	const firstBoot, later = true, false
	const same, unfit = "edge-01 systemd 192.0.2.10", " cannot be a node's name, which has at most 63 letters, digits, '-' and '.'"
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
		{"clusterDomain", later, func(in *input) { in.ClusterDomain = "k8s" }, same, fixed("clusterDomain", "k8s", "cluster.local")},
		{"serviceCIDR", later, func(in *input) { in.ServiceCIDR = "10.1.0.0/16" }, same, fixed("serviceCIDR", "10.1.0.0/16", "10.43.0.0/16")},
		{"podCIDR", later, func(in *input) { in.PodCIDR = "10.1.0.0/16" }, same, fixed("podCIDR", "10.1.0.0/16", "10.42.0.0/16")},
		{"systemd gone", later, func(in *input) { in.Systemd = false }, same, "error cgroup-driver: this node was set up with the systemd cgroup driver, and systemd is not running"},
		{"address added", later, func(in *input) { in.Network = card("192.0.2.9/24", "192.0.2.10/24") }, same, ""},
		{"address changed", later, func(in *input) { in.Network = card("192.0.2.9/24") }, "edge-01 systemd 192.0.2.9", ""},
		{"no address", later, func(in *input) { in.Network = card() }, same, "error node-address: this host has no IPv4 address that a node can use"},
		{"nodeIP", later, func(in *input) { in.NodeIP, in.Network = "192.0.2.9", card("192.0.2.10/24", "192.0.2.9/24") }, "edge-01 systemd 192.0.2.9", ""},
		{"absent nodeIP", later, func(in *input) { in.NodeIP = "192.0.2.9" }, "edge-01 systemd 192.0.2.9", "error node-address: nodeIP is 192.0.2.9, and no link that is up has that address"},
	} {
		in := input{
			v1.Spec{ClusterDomain: "cluster.local", ServiceCIDR: "10.43.0.0/16", PodCIDR: "10.42.0.0/16"},
			host.Facts{Hostname: "edge-01", Systemd: true, Network: card("192.0.2.10/24")},
		}
		test.change(&in)
		stored, want := new(sample()), sample()
		if test.first {
			stored, want = nil, Record{ClusterDomain: want.ClusterDomain, ServiceCIDR: want.ServiceCIDR, PodCIDR: want.PodCIDR}
		}
		got, problems := Settle(stored, in.Spec, in.Facts)
		node := strings.Fields(test.node)
		if want.NodeName, want.CgroupDriver, want.Address = node[0], node[1], netip.MustParseAddr(node[2]); got != want {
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
