package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/tests/internal/rig"
)

// apiClient calls the API from inside a host, with one of its kubeconfigs. Unlike client-go it never retries.
func apiClient(h host, kubeconfig string) *http.Client {
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(h.file("/etc/kubernetes/" + kubeconfig)))
	h.Must(err)
	secure, err := rest.TLSConfigFor(config)
	h.Must(err)
	client := &http.Client{Timeout: h.Patience, Transport: &http.Transport{DialContext: h.Dial, TLSClientConfig: secure}}
	h.T.Cleanup(client.CloseIdleConnections)
	return client
}

// serveDNS makes a host a DNS server that knows one name.
func serveDNS(h host, name, address string) {
	var conn net.PacketConn
	h.Must(h.InNetwork(func() (err error) { conn, err = net.ListenPacket("udp", h.Node.Address+":53"); return err }))
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		answer := new(dns.Msg).SetReply(query)
		answer.RecursionAvailable = true
		if question := query.Question[0]; question.Name != name+"." {
			answer.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address)}}
		}
		_ = w.WriteMsg(answer)
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ActivateAndServe() })
	h.T.Cleanup(func() { conn.Close(); serving.Wait() })
}

// serveProxy makes a host an HTTP proxy that refuses everything, and returns what it has been asked for.
func serveProxy(h host) (asked func() []string) {
	var (
		listener net.Listener
		mu       sync.Mutex
		targets  []string
		serving  sync.WaitGroup
	)
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", h.Node.Address+":3128"); return err }))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		targets = append(targets, r.Host)
		w.WriteHeader(http.StatusForbidden)
	})}
	serving.Go(func() { _ = server.Serve(listener) })
	h.T.Cleanup(func() { server.Close(); serving.Wait() })
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return targets
	}
}

func TestExtendedHostNetwork(t *testing.T) {
	extended(t)
	hosts := newHosts(t, 2)
	h, other := hosts[0], hosts[1]
	serveDNS(other, "intranet.example", "192.0.2.7")
	asked := serveProxy(other)
	h.write("/etc/resolv.conf", "nameserver 127.0.0.53\n")
	const foreignRules = "table inet theirs {\n\tchain input {\n\t\ttype filter hook input priority filter; policy accept;\n\t\ttcp dport 23 drop\n\t}\n}\n"
	h.Pipe([]byte(foreignRules), "nft", "-f", "-")

	proxy := "http://user:proxy-password@" + other.Node.Address + ":3128"
	_, err := h.Start(rig.ServerLog, "env", "HTTP_PROXY="+proxy, "https_proxy="+proxy, "keelson", "server")
	h.Must(err)
	h.AwaitHealthy()
	h.DeployWorkloads()

	h.step("with only a loopback stub, cluster names resolve and a warning says that others do not", func(h host) {
		h.Equal("warnings", len(h.problems("no-upstream-dns")), 1)
		h.Lacks(h.Kubectl("-n", "kube-system", "get", "configmap", "coredns", "-o", "jsonpath={.data.Corefile}"), "forward")
		h.Contains(h.Run(rig.InClient("resolve", "kubernetes.default")...), "10.43.0.1")
		h.Fails(1, rig.InClient("resolve", "intranet.example")...)
	})
	h.step("the servers behind the stub are found, while the node runs", func(h host) {
		h.write("/run/systemd/resolve/resolv.conf", "nameserver "+other.Node.Address+"\n")
		h.Prints("192.0.2.7", rig.InClient("resolve", "intranet.example")...)
		h.AwaitHealthy()
		h.Equal("warnings", len(h.problems("no-upstream-dns")), 0)
	})
	h.step("only image pulls use the proxy", func(h host) {
		h.Kubectl("logs", "deployment/demo")
		h.Equal("requests before any pull", len(asked()), 0)
		h.Fails(1, "keelson", "crictl", "pull", "registry.example/app:1")
		h.Equal("the pull went to the proxy", len(asked()) > 0, true)
		for _, target := range asked() {
			h.Equal("a request to the proxy", target, "registry.example:443")
		}
		// The API server calls webhooks and kubelets, so it is one of those that must not know the proxy.
		h.Equal("processes that know the proxy",
			h.Sh(`for p in /proc/[0-9]*; do if grep -qi _proxy=http $p/environ 2>/dev/null; then cat $p/comm; fi; done | sort -u`),
			"containerd\ncontainerd-shim\nkeelson\n")
		h.Lacks(h.Run("env", "HTTP_PROXY="+proxy, "keelson", "plan")+h.Sh("cat /var/log/keelson/*.log"), "proxy-password")
	})
	h.step("our rules come back after a flush, and foreign ones are never touched", func(h host) {
		h.Equal("foreign rules", h.Run("nft", "list", "table", "inet", "theirs"), foreignRules)
		other.in(h.T).InstallDemo()
		for _, damage := range []string{"flush ruleset", "delete table ip kube-proxy", "flush table ip cni_hostport", "flush table ip keelson"} {
			h.Pipe([]byte(damage+"\ntable inet theirs\ndelete table inet theirs\n"+foreignRules), "nft", "-f", "-")
			h.AwaitDemo()
			for _, port := range []string{"30080", "8081"} {
				other.in(h.T).Prints("Hello from exposed", rig.Demo, "get", "http://"+h.Node.Address+":"+port)
			}
			h.Prints("masquerade", "nft", "list", "table", "ip", "keelson")
			h.Equal("foreign rules", h.Run("nft", "list", "table", "inet", "theirs"), foreignRules)
			h.AwaitHealthy()
		}
	})
	h.step("a new address is followed, and the data stays", func(h host) {
		const address = "10.99.0.200"
		h.Sh("ip addr flush dev eth0; ip addr add " + address + "/24 dev eth0")
		h.Eventually("the new address", func() error { return expect(h.Status().Address == address, "it has the old one") })
		h.AwaitHealthy()
		h.checkAddress(address)
		h.AwaitDemo()
	})
}

func (h host) checkAddress(address string) {
	h.T.Helper()
	h.Contains(h.Run("keelson", "etcdctl", "--endpoints", "https://"+address+":2379", "member", "list"), fmt.Sprintf("https://%s:2380", address))
	h.Contains(h.Kubectl("--server", "https://"+address+":6443", "get", "nodes", "-o", "wide"), address)
	h.Prints("serving on", "keelson", "kubectl", "logs", "deployment/demo") // the kubelet's certificate
	h.Eventually("the API's endpoints", func() error {
		got := h.Kubectl("get", "endpointslice", "kubernetes", "-o", "jsonpath={.endpoints[*].addresses[*]}")
		return expect(strings.TrimSpace(got) == address, "they are %s", got)
	})
}

// The default kind of sandbox reaches the outside, so this one is made on an isolated host whose only
// outside is a second host.
func TestDefaultSandbox(t *testing.T) {
	t.Parallel()
	hosts := newHosts(t, 2)
	machine, outside := hosts[0], hosts[1]
	machine.Run("ip", "addr", "add", "198.51.100.1/24", "dev", "eth0")
	outside.Run("ip", "addr", "add", "198.51.100.2/24", "dev", "eth0")
	outside.InstallDemo()
	_, err := outside.Start("/var/log/demo.log", rig.Demo)
	machine.Must(err)
	serveDNS(outside, "intranet.example", "198.51.100.2")
	machine.write("/etc/resolv.conf", "nameserver "+outside.Node.Address+"\n")
	const look = "ip -br link; ip route; nft list ruleset; cat /proc/self/mountinfo /proc/sys/net/ipv4/ip_forward; ls /etc /run"
	before := machine.Sh(look)

	up := machine.Exec(nil, "keelson", "sandbox", "up")
	machine.Contains(up.Stderr, "The cluster is up", "keelson sandbox exec keelson kubectl")
	kubectl := []string{"keelson", "kubectl", "--kubeconfig", strings.TrimSpace(up.Stdout)}
	machine.Pipe(machine.Read(".build/demo.tar"), "keelson", "sandbox", "exec", "keelson", "image", "import", "-")
	machine.Pipe(machine.Read("cmd/demo/demo.yaml"), append(kubectl, "apply", "-f", "-")...)
	machine.Prints("Hello from host2, to 198.51.100.1", append(kubectl, "exec", "deployment/client", "--", "/demo", "get", "http://intranet.example:8080")...)
	machine.Contains(machine.Run("keelson", "sandbox", "list"), "default  host1")
	machine.Equal("the machine around a sandbox", machine.Sh(look), before)

	machine.Contains(machine.Fails(2, "keelson", "sandbox", "down"), "--yes")
	machine.Run("keelson", "sandbox", "down", "--yes")
	machine.Equal("sandboxes", machine.Run("keelson", "sandbox", "list", "-o", "json"), "[]\n")
	machine.Equal("what is left", machine.Sh("ls -A /var/lib/keelson-sandbox; grep -l 'kube\\|etcd' /proc/[0-9]*/comm || true"), "")
}
