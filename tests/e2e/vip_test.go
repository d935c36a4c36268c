package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
)

const (
	vipAddress  = "10.99.0.100"
	vipManifest = "/etc/kubernetes/manifests/kube-vip.yaml"
	vipConf     = "/etc/kubernetes/kube-vip.conf"
)

// addLikeKubeVIP puts an address on the host in the form that kube-vip gives it.
func (h host) addLikeKubeVIP(address string) {
	h.T.Helper()
	h.Run("ip", "addr", "add", address, "dev", "eth0", "preferred_lft", "0")
}

func (h host) hasAddress(address string) bool {
	h.T.Helper()
	var all []net.Addr
	h.Must(h.InNetwork(func() (err error) { all, err = net.InterfaceAddrs(); return err }))
	for _, addr := range all {
		if strings.HasPrefix(addr.String(), address+"/") {
			return true
		}
	}
	return false
}

func (h host) awaitReleased(address string) {
	h.T.Helper()
	h.Eventually(address+" to leave "+h.Name, func() error { return expect(!h.hasAddress(address), "it is there") })
}

func (h host) awaitWarning(code string, parts ...string) {
	h.T.Helper()
	h.Eventually("the warning "+code, func() error {
		status := h.Status()
		for _, p := range status.Problems {
			lacking := func(part string) bool { return !strings.Contains(p.Message+"\n"+p.Fix, part) }
			if status.Healthy && p.Code == code && p.Severity == "warning" && !slices.ContainsFunc(parts, lacking) {
				return nil
			}
		}
		return fmt.Errorf("healthy: %t, problems: %v", status.Healthy, status.Problems)
	})
}

func (h host) createLoadBalancer(name, spec string) {
	h.T.Helper()
	h.Pipe(fmt.Appendf(nil, "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: LoadBalancer, ports: [{port: 80, targetPort: 8080}], %s}}", name, spec),
		"keelson", "kubectl", "create", "-f", "/dev/stdin")
}

func (h host) awaitGiven(service, address string) {
	h.T.Helper()
	h.Prints("<"+address+">", "keelson", "kubectl", "get", "service", service, "-o", `jsonpath=<{.metadata.annotations.kube-vip\.io/loadbalancerIPs}>`)
}

func (h host) checkKubeVIPMay(want string, requests ...string) {
	h.T.Helper()
	for _, request := range requests {
		answer := h.Exec(nil, append([]string{"keelson", "kubectl", "--kubeconfig", vipConf, "auth", "can-i"}, strings.Fields(request)...)...)
		h.Equal("may kube-vip "+request, strings.TrimSpace(answer.Stdout), want)
	}
}

// TestVIPWithoutItsImage covers all that Keelson itself does for floating addresses.
func TestVIPWithoutItsImage(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const (
		address = "  vip:\n    image: localhost/kube-vip:absent\n    address: " + vipAddress + "\n"
		// The pool also holds the API's address, which no Service may get.
		pool = "    pool: [10.99.0.100-10.99.0.103]\n"
	)
	objects := func(h host) string {
		return h.Kubectl("get", "clusterroles,clusterrolebindings,roles,rolebindings,leases,configmaps", "-A", "-l", "keelson.dev/stack=kube-vip", "-o", "name")
	}
	apply := func(h host, config string) {
		h.configure(config)
		h.reload()
		h.AwaitHealthy()
	}

	h.step("what stands in the way is reported", func(h host) {
		h.configure(address + "    interface: eth7\n")
		h.Contains(h.Run("keelson", "check"), "vip.interface is eth7, and this host has no such link")
		h.configure(address + "  disable: [kube-vip]\n")
		h.Contains(h.Run("keelson", "check"), "the stack kube-vip is disabled")
		h.configure(address)
		h.Run("ip", "addr", "add", vipAddress+"/32", "dev", "eth0")
		h.Contains(h.Run("keelson", "check"), "which this host has for another reason")
		h.Lacks(h.Run("keelson", "plan", "--diff"), "kube-vip")
		h.Run("ip", "addr", "del", vipAddress+"/32", "dev", "eth0")
	})
	h.step("the node boots, and does not take the address for its own", func(h host) {
		h.configure(address + pool)
		// Listed first, where a node's address is looked for.
		h.Sh("ip addr flush dev eth0")
		h.addLikeKubeVIP(vipAddress + "/32")
		h.Run("ip", "addr", "add", h.Node.Address+"/24", "dev", "eth0")
		h.StartServer()
		h.Equal("the node's address", h.AwaitHealthy().Address, h.Node.Address)
		h.awaitWarning("vip-image", "localhost/kube-vip:absent", "keelson image import")
	})
	h.step("the API server takes the pod and the stack", func(h host) {
		h.Prints(`["NET_ADMIN","NET_RAW"]`, "keelson", "kubectl", "-n", "kube-system", "get", "pod", "kube-vip-"+h.Name, "-o", "jsonpath={..capabilities.add}")
		h.Equal("objects", len(strings.Fields(objects(h))), 7)
		h.Contains(h.Run("keelson", "plan", "--diff"), "match the plan")
	})
	h.step("the credential can do what kube-vip needs, and no more", func(h host) {
		h.Contains(h.file(vipConf), "server: https://127.0.0.1:6443")
		h.checkKubeVIPMay("yes", "update leases/keelson-vip-api -n kube-system", "update services --subresource status -A", "watch endpointslices -A")
		h.checkKubeVIPMay("no", "update leases/kube-scheduler -n kube-system", "create leases -n kube-node-lease", "get secrets -A")
		var rights []string
		for line := range strings.Lines(h.Kubectl("--kubeconfig", vipConf, "auth", "can-i", "--list", "--no-headers", "-n", "kube-system")) {
			// The rest is what every user may do.
			if fields := strings.Fields(line); !strings.HasPrefix(fields[0], "[") && !strings.HasPrefix(fields[0], "selfsubject") {
				rights = append(rights, strings.Join(fields, " "))
			}
		}
		h.Contains(strings.Join(rights, "\n"),
			"leases.coordination.k8s.io [] [] [create]",
			"leases.coordination.k8s.io [] [keelson-vip-api] [get update]", "leases.coordination.k8s.io [] [keelson-vip-services] [get update]",
			"services [] [] [get watch update]", "services/status [] [] [update]", "endpointslices.discovery.k8s.io [] [] [watch]")
		h.Equal(fmt.Sprintf("the number of rights in %q", rights), len(rights), 6)
	})
	h.step("the certificates have the address", func(h host) {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(h.file("/etc/kubernetes/pki/ca.crt")))
		for _, port := range []string{"6443", "9345"} {
			conn, err := h.Dial(h.T.Context(), "tcp", "127.0.0.1:"+port)
			h.Must(err)
			h.Must(tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: vipAddress}).Handshake())
			conn.Close()
		}
	})
	h.step("Services get addresses from the pool", func(h host) {
		h.createLoadBalancer("a-foreign", "loadBalancerClass: example.com/other")
		h.createLoadBalancer("b-asks", "loadBalancerIP: 10.99.0.102")
		for _, name := range []string{"c", "d", "e"} {
			h.createLoadBalancer(name, "")
		}
		h.awaitGiven("b-asks", "10.99.0.102")
		h.awaitGiven("c", "10.99.0.101")
		h.awaitGiven("d", "10.99.0.103")
		h.Prints("vip.pool has no free IPv4 address", "keelson", "kubectl", "events", "--for", "service/e")
		h.awaitGiven("a-foreign", "")
		h.Kubectl("delete", "service", "c")
		h.awaitGiven("e", "10.99.0.101")
	})
	h.step("what kube-vip leaves behind is taken off, and nothing else", func(h host) {
		h.awaitReleased(vipAddress)
		h.Run("ip", "addr", "add", "10.99.0.103/32", "dev", "eth0")
		h.addLikeKubeVIP("10.99.0.200/32")
		h.createLoadBalancer("outside", "loadBalancerIP: 10.99.0.150")
		h.Prints("which is not in vip.pool", "keelson", "kubectl", "events", "--for", "service/outside")
		for _, left := range []string{"10.99.0.101", "10.99.0.150"} {
			h.addLikeKubeVIP(left + "/32")
		}
		h.awaitReleased("10.99.0.101")
		h.awaitReleased("10.99.0.150")
		h.Equal("the host's own addresses", h.hasAddress("10.99.0.103") && h.hasAddress("10.99.0.200"), true)
	})
	h.step("a crash is a warning, and without a pool the rights to Services go", func(h host) {
		h.ImportDemo()
		apply(h, strings.Replace(address, "kube-vip:absent", "demo:1", 1))
		h.awaitWarning("vip-not-running", `unknown command "manager"`, "keelson logs kube-vip")
		h.Contains(h.Run("keelson", "logs", "kube-vip"), `unknown command "manager"`)
		h.checkKubeVIPMay("no", "update services -A")
	})
	h.step("unsetting vip removes everything", func(h host) {
		// The API server would restart for a certificate without the address.
		const unset = "  tlsSANs: [" + vipAddress + "]\n"
		h.configure(unset)
		h.Contains(h.Run("keelson", "plan", "--diff"), "remove  "+vipManifest, "remove  "+vipConf, "stop    kube-vip")
		apply(h, unset)
		h.Equal("files", h.exists(vipManifest) || h.exists(vipConf), false)
		h.Equal("objects", objects(h), "")
		h.Eventually("the pod and the claims to go", func() error {
			pods := h.Kubectl("-n", "kube-system", "get", "pods", "-o", "name")
			return expect(!strings.Contains(pods, "kube-vip") && !h.exists("/run/keelson/vip.json"), "the pods are %s", pods)
		})
		h.Equal("warnings", len(h.problems("vip-image"))+len(h.problems("vip-not-running")), 0)
	})
	h.step("a user's own manifest is left alone", func(h host) {
		const theirs = "# the user's own\n"
		h.write(vipManifest, theirs)
		h.reload()
		h.AwaitHealthy()
		apply(h, address)
		h.awaitWarning("vip-file-taken", vipManifest)
		h.Equal("the manifest", h.file(vipManifest), theirs)
		h.Run("rm", vipManifest)
		apply(h, address)
	})
	h.step("keelson stop releases the address, with no supervisor", func(h host) {
		h.end("TERM", h.Status().PID)
		h.addLikeKubeVIP(vipAddress + "/32")
		h.Contains(h.Exec(nil, "keelson", "stop").Stderr, "releasing "+vipAddress)
		h.Equal("the floating address", h.hasAddress(vipAddress), false)
		h.Equal("the host's own addresses", h.hasAddress("10.99.0.103") && h.hasAddress("10.99.0.200"), true)
	})
}
