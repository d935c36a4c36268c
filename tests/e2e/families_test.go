package e2e

import (
	"fmt"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestDualStack(t *testing.T) {
	t.Parallel()
	checkFamilies(t, "10.42.0.0/16,fd00:42::/56", "10.43.0.0/16,fd00:43::/112", "vxlan")
}

func TestLongIPv6Only(t *testing.T) {
	long(t)
	checkFamilies(t, "fd00:42::/56", "fd00:43::/112", "vxlan")
}

func TestLongHostGWWithIPv6First(t *testing.T) {
	long(t)
	checkFamilies(t, "fd00:42::/56,10.42.0.0/16", "fd00:43::/112,10.43.0.0/16", "host-gw")
}

// checkFamilies runs a server and a second node, which is a server too where IPv6 comes first, so that etcd uses it.
func checkFamilies(t *testing.T, pods, services, backend string) {
	hosts := newHosts(t, 2)
	dumpOthers(hosts)
	families, role := strings.Count(pods, ",")+1, "agent"
	for i := range hosts {
		address := fmt.Sprintf("fd00:99::%d", i+1)
		if families == 1 {
			hosts[i].Run("ip", "-4", "addr", "flush", "dev", "eth0")
		}
		hosts[i].Run("ip", "addr", "add", address+"/64", "dev", "eth0", "nodad")
		if strings.HasPrefix(pods, "fd00") {
			hosts[i].Node.Address, role = address, "server"
		}
	}
	h, second := hosts[0], hosts[1]
	h.StartServer("--pod-cidr", pods, "--service-cidr", services, "--flannel-backend", backend)
	h.Equal("the node's address", h.AwaitHealthy().Address, h.Node.Address)
	second.Join(role, h.Node, h.Token(role))
	second.AwaitHealthy()
	spreadDemo(h, h, second)

	h.Equal("a pod's addresses", len(h.podAddresses(second)), families)
	h.checkPodsReach(h, second)
	h.checkPodsReach(second, h)
	h.Equal("a tunnel", strings.Contains(second.Run("ip", "-br", "link"), "flannel"), backend == "vxlan")
	// A certificate is larger than one packet, so this also shows that the MTU is right.
	h.Contains(h.Kubectl("exec", "on-host2", "--", "/demo", "api", "/api"), "APIVersions")
	second.InstallDemo()
	second.Prints("Hello from on-host1", rig.Demo, "get", httpURL("fd00:99::2", h.Kubectl("get", "service", "on-host1", "-o", "jsonpath={.spec.ports[0].nodePort}")))
	_, err := second.Start("/var/log/demo.log", rig.Demo)
	h.Must(err)
	h.Prints("Hello from host2, to fd00:99::1\n", h.from("http://[fd00:99::2]:8080")...)

	h.Kubectl("run", "on-third", "--image", "localhost/demo:1", "--overrides", `{"spec":{"nodeName":"host2"}}`)
	h.Kubectl("wait", "--for=condition=Ready", "pod/on-third")
	third := second
	third.SandboxHost = &rig.SandboxHost{Name: "third"}
	h.checkPolicy(h, third, second)

	h.step("routes come back", func(h host) {
		second := second.in(h.T)
		second.Sh("ip -6 route flush root fd00:42::/64")
		h.checkPodsReach(second, h)
		second.reload()
		second.AwaitHealthy()
		h.Equal("warnings of overlap", len(second.problems("range-overlap")), 0)
	})
	second.Run("keelson", "reset", "--yes")
	second.Lacks(second.Sh("ip link; ip route; ip -6 route; nft list tables"), "flannel", "10.42.", "fd00:42", "fd00:43", "table")
}
