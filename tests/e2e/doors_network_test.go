package e2e

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/tests/internal/rig"
)

func doors(t *testing.T) {
	t.Helper()
	if os.Getenv("DOORS") == "" {
		t.Skip("SKIPPED: `make test-doors` runs this")
	}
	t.Parallel()
}

// staysShut waits until a command's connection meets silence.
func (h host) staysShut(knock ...string) {
	h.T.Helper()
	h.Eventually(strings.Join(knock, " ")+" to meet silence", func() error {
		_, err := h.Try(knock...)
		return expect(err != nil && strings.Contains(err.Error(), "i/o timeout"), "it ends with %v", err)
	})
}

// datagram is an IPv4 packet for UDP port 99.
func datagram(from, to string) []byte {
	header := slices.Concat([]byte{0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0, 0}, net.ParseIP(from).To4(), net.ParseIP(to).To4())
	var sum uint32
	for pair := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum+sum>>16))
	return append(header, 0, 98, 0, 99, 0, 9, 0, 0, 1)
}

func (h host) hardware(command ...string) []byte {
	h.T.Helper()
	address, err := net.ParseMAC(strings.TrimSpace(h.Run(command...)))
	h.Must(err)
	return address
}

func inPod(name string, args ...string) []string {
	return append([]string{"keelson", "kubectl", "exec", "-i", name, "--", "/demo"}, args...)
}

// arrives reports whether a pod's kernel gets a datagram for a closed port when something is sent.
func (h host) arrives(pod string, send func()) bool {
	h.T.Helper()
	count := func() string {
		return regexp.MustCompile(`\nUdp: \d+ (\d+)`).FindStringSubmatch(h.Run(inPod(pod, "cat", "/proc/net/snmp")...))[1]
	}
	before := count()
	send()
	send() // the first may wait for ARP
	time.Sleep(300 * time.Millisecond)
	return count() != before
}

func (h host) podIP(name string) string {
	h.T.Helper()
	return h.Kubectl("get", "pod", name, "-o", "jsonpath={.status.podIP}")
}

// runPod runs the demo as root with the runtime's default capabilities, as most images do.
func (h host) runPod(name string, on host, more string) {
	h.T.Helper()
	h.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app: %[1]s}}, spec: {nodeName: %[2]s, securityContext: {runAsUser: 0},
		containers: [{name: demo, image: "localhost/demo:1", %[3]s}]}}`, name, on.Name, more))
	h.Kubectl("wait", "--for=condition=Ready", "--timeout", h.Patience.String(), "pod/"+name)
}

func TestDoorsOfTheNetwork(t *testing.T) {
	doors(t)
	for _, backend := range []string{"vxlan", "host-gw"} {
		t.Run(backend, func(t *testing.T) { networkDoors(t, backend) })
	}
}

func networkDoors(t *testing.T, backend string) {
	hosts := newHosts(t, 3)
	dumpOthers(hosts)
	h, config := hosts[0], "  flannel: {backend: "+backend+"}\n"
	h.configure(config)
	form(hosts[:2], 1)
	spreadDemo(h, hosts[:2]...)
	h.runPod("published", hosts[1], "ports: [{containerPort: 8080, hostPort: 8081}]")
	h.runPod("rogue", hosts[0], "")
	for _, on := range hosts[1:] {
		on.InstallDemo()
	}
	hosts[2].Sh("ip route add 10.42.0.0/16 via " + h.Node.Address + "; ip route add 10.43.0.0/16 via " + h.Node.Address)
	routed := []string{h.podIP("on-host1") + ":8080", h.podIP("on-host2") + ":8080", "10.43.0.10:53", "10.43.0.1:443"}
	published := func(h host) {
		h.T.Helper()
		neighbour := hosts[2].in(h.T)
		port := h.Kubectl("get", "service", "on-host2", "-o", "jsonpath={.spec.ports[0].nodePort}")
		for _, through := range hosts[:2] {
			neighbour.Prints("Hello from on-host2", rig.Demo, "get", httpURL(through.Node.Address, port))
		}
		neighbour.Prints("Hello from published", rig.Demo, "get", httpURL(hosts[1].Node.Address, "8081"))
		h.checkPodsReach(hosts[0], hosts[1])
		h.checkPodsReach(hosts[1], hosts[0])
	}
	closed := func(h host) {
		h.T.Helper()
		published(h)
		for _, address := range routed {
			hosts[2].in(h.T).staysShut(rig.Demo, "knock", address)
		}
	}

	h.try("a neighbour that routes through a node reaches only what is published", closed)
	h.try("a key opens the ranges to it, and closes them again", func(h host) {
		h.change(config + "  routedNetworks: [" + hosts[2].Node.Address + "]\n")
		for _, address := range routed {
			hosts[2].in(h.T).Prints("", rig.Demo, "knock", address)
		}
		h.change(config + "  routedNetworks: [192.0.2.0/24]\n")
		closed(h)
	})
	h.try("the doors close again after a flush", func(h host) {
		h.Run("nft", "flush", "ruleset")
		closed(h)
		h.Prints("from-pod", "nft", "list", "table", "bridge", "keelson")
	})
	if backend == "vxlan" {
		h.try("VXLAN is taken from nodes alone", func(h host) {
			// From the pod on the other node, so that no check of the way back drops it.
			packet := func(to, from host) []byte {
				tunnel := to.in(h.T).hardware("cat", "/sys/class/net/flannel.1/address")
				return slices.Concat([]byte{8, 0, 0, 0, 0, 0, 1, 0}, tunnel, []byte{2, 0, 0, 0, 0, 1, 8, 0}, datagram(h.podIP("on-"+from.Name), h.podIP("on-"+to.Name)))
			}
			toFirst, toSecond := packet(hosts[0], hosts[1]), packet(hosts[1], hosts[0])
			first, second := hosts[0].Node.Address+":8472", hosts[1].Node.Address+":8472"
			h.Equal("a node's arrives", h.arrives("on-host1", func() { hosts[1].in(h.T).Pipe(toFirst, rig.Demo, "send", first) }), true)
			h.Equal("a neighbour's arrives", h.arrives("on-host1", func() { hosts[2].in(h.T).Pipe(toFirst, rig.Demo, "send", first) }), false)
			h.Equal("a pod's arrives on its node", h.arrives("on-host1", func() { h.Pipe(toFirst, inPod("rogue", "send", first)...) }), false)
			h.Equal("a pod's arrives on another node", h.arrives("on-host2", func() { h.Pipe(toSecond, inPod("rogue", "send", second)...) }), false)
		})
	}
	h.try("no frame of a pod gets round a policy", func(h host) {
		h.runPod("friend", h, "")
		h.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: friends}, spec: {podSelector: {matchLabels: {at: host1}},
			ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]}}`)
		h.staysShut(inPod("rogue", "knock", h.podIP("on-host1")+":8080")...)
		mac := func(pod string) []byte { return h.hardware(inPod(pod, "cat", "/sys/class/net/eth0/address")...) }
		arrives := func(from, hardwareOf, addressOf string, tags ...byte) bool {
			frame := slices.Concat(mac("on-host1"), mac(hardwareOf), tags, []byte{8, 0}, datagram(h.podIP(addressOf), h.podIP("on-host1")))
			return h.arrives("on-host1", func() { h.Pipe(frame, inPod(from, "frame", "eth0")...) })
		}
		h.Equal("with a VLAN tag", arrives("rogue", "rogue", "rogue", 0x81, 0, 0, 0), false)
		h.Equal("with two tags", arrives("rogue", "rogue", "rogue", 0x88, 0xa8, 0, 0, 0x81, 0, 0, 0), false)
		h.Equal("with the friend's IP address", arrives("rogue", "rogue", "friend"), false)
		h.Equal("with both of the friend's addresses", arrives("rogue", "friend", "friend"), false)
		h.Equal("the friend's own", arrives("friend", "friend", "friend"), true)
	})
	h.try("a postStart hook has the network while a policy exists", func(h host) {
		h.runPod("hooked", h, "lifecycle: {postStart: {exec: {command: [/demo, await, 'http://on-host2']}}}")
	})
	h.try("status says when the rules are stale, and they stay", func(h host) {
		agent := hosts[1].in(h.T)
		h.Equal("warnings", len(agent.problems("network-policy-stale")), 0)
		h.Must(h.Do("partition"))
		agent.says("the NetworkPolicy rules of this node may be out of date")
		agent.Prints("to-node", "nft", "list", "table", "inet", "keelson-policy")
		h.Must(h.Do("heal"))
		agent.awaitNo("network-policy-stale")
	})
}

func TestDoorsOfTheFirstMachine(t *testing.T) {
	doors(t)
	hosts := newHosts(t, 2)
	h, cloud := hosts[0], hosts[1]
	// The second host of this isolated sandbox stands in for a cloud's metadata service.
	const metadata = "169.254.169.254"
	cloud.Run("ip", "addr", "add", metadata+"/32", "dev", "eth0")
	cloud.InstallDemo()
	_, err := cloud.Start("/var/log/demo.log", rig.Demo)
	h.Must(err)
	h.Run("ip", "route", "add", metadata, "via", cloud.Node.Address)
	h.InstallDemo()
	h.StartServer()
	h.AwaitHealthy()
	spreadDemo(h, h)
	h.Prints("Hello from host2", h.from(httpURL(metadata, "8080"))...)

	const dir = "/etc/keelson/cluster-api"
	h.Sh("mkdir -p " + dir + "; cp -p /etc/kubernetes/pki/ca.crt /etc/kubernetes/pki/ca.key " + dir)
	h.change("  certificates: {caFile: " + dir + "/ca.crt, caKeyFile: " + dir + "/ca.key}\n")
	h.staysShut(inPod("on-host1", "knock", metadata+":8080")...)
	h.Prints("Hello from host2", rig.Demo, "get", httpURL(metadata, "8080"))
	h.Prints("Hello from host2", h.from(httpURL(cloud.Node.Address, "8080"))...)
}

func TestDoorsOfASandbox(t *testing.T) {
	doors(t)
	h := newHost(t)
	h.StartServer()
	h.AwaitHealthy()
	h.importShell()
	h.apply(`{apiVersion: v1, kind: Pod, metadata: {name: tuner}, spec: {containers: [{name: app, image: "` + shellImage + `", securityContext: {privileged: true}}]}}`)
	h.Kubectl("wait", "--for=condition=Ready", "--timeout", h.Patience.String(), "pod/tuner")
	// Each gets the value that it has, so a guard that fails does no harm.
	rewrite := func(key string) []string {
		return []string{"keelson", "kubectl", "exec", "tuner", "--", "/bin/sh", "-c", `/bin/cat "$0" >/tmp.value && /bin/cat /tmp.value >"$0"`, "/proc/sys/" + key}
	}
	for _, key := range []string{"vm/max_map_count", "fs/inotify/max_user_watches", "kernel/pid_max"} {
		h.Contains(h.Fails(1, rewrite(key)...), "Operation not permitted")
	}
	for _, key := range []string{"net/core/somaxconn", "kernel/shmmax", "fs/mqueue/msg_max"} {
		h.Run(rewrite(key)...)
	}
	var capabilities uint64
	_, status, _ := strings.Cut(h.Kubectl("exec", "tuner", "--", "/bin/cat", "/proc/self/status"), "CapBnd:")
	_, err := fmt.Sscanf(status, "%x", &capabilities)
	h.Must(err)
	h.Equal("it is privileged", capabilities>>unix.CAP_SYS_ADMIN&1, uint64(1))
	h.Equal("it may set the clock", capabilities>>unix.CAP_SYS_TIME&1, uint64(0))
	h.apply(`{apiVersion: v1, kind: Pod, metadata: {name: clock}, spec: {containers: [{name: app, image: "` + shellImage + `", securityContext: {capabilities: {add: [SYS_TIME]}}}]}}`)
	h.Prints("unable to apply caps", "keelson", "kubectl", "events", "--for", "pod/clock")
}
