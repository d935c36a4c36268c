package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/tests/internal/rig"
)

// long marks a test that takes too long for every change.
func long(t *testing.T) {
	t.Helper()
	if os.Getenv("LONG") == "" {
		t.Skip("SKIPPED: `make test-servers` runs this")
	}
	t.Parallel()
}

// extended is for a test that CI has no time for.
func extended(t *testing.T) {
	t.Helper()
	if os.Getenv("EXTENDED") == "" {
		t.Skip("SKIPPED: `make test-extended` runs this")
	}
	t.Parallel()
}

// newCluster has `keelson sandbox up` make nodes of the first hosts.
func newCluster(t *testing.T, servers, agents, blank int) []host {
	t.Helper()
	hosts := newHosts(t, servers+agents+blank)
	dumpOthers(hosts)
	hosts[0].Must(hosts[0].box.Start("--servers", strconv.Itoa(servers), "--agents", strconv.Itoa(agents)))
	return hosts
}

// dumpOthers makes a failed test show the hosts after the first too, briefly.
func dumpOthers(hosts []host) {
	t := hosts[0].T
	t.Cleanup(func() {
		for _, h := range hosts[1:] {
			if t.Failed() {
				out := h.Exec(nil, "sh", "-c", "keelson status; tail -n 25 /var/log/*server.log /var/log/*agent.log; tail -n 8 /var/log/keelson/balancer.log /var/log/keelson/etcd.log")
				t.Logf("%s:\n%s", h.Name, out.Stdout)
			}
		}
	})
}

// within returns hosts for the subtest that h is in.
func (h host) within(hosts []host) []host {
	var all []host
	for _, other := range hosts {
		all = append(all, other.in(h.T))
	}
	return all
}

func awaitHealthy(hosts ...host) {
	for _, h := range hosts {
		h.T.Helper()
		h.AwaitHealthy()
	}
}

// restart starts a node again with nothing but its role.
func (h host) restart(role string) int {
	h.T.Helper()
	pid, err := h.Start(rig.ServerLog, "keelson", role)
	h.Must(err)
	return pid
}

// refusedJoin returns what a node prints when it cannot join.
func (h host) refusedJoin(code int, role string, server host, token string, flags ...string) string {
	h.T.Helper()
	out := h.Fails(code, append([]string{"keelson", role, "--server", server.URL(), "--token", token}, flags...)...)
	h.Lacks(out, token)
	return out
}

// awaitVoters waits until etcd has so many members, all healthy voters.
func (h host) awaitVoters(count int) {
	h.T.Helper()
	h.Eventually("etcd's members", func() error {
		etcd := h.Status().Etcd
		return expect(etcd.Healthy == count && len(etcd.Members) == count && etcd.Tolerates == (count-1)/2, "they are %+v", etcd)
	})
}

// adminAPI is an administrator of server's cluster who sits on this host and calls an address.
func (h host) adminAPI(server host, address string) kubernetes.Interface {
	h.T.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(server.file("/etc/kubernetes/admin.conf")))
	h.Must(err)
	config.Host, config.Dial, config.QPS, config.Proxy = "https://"+address, h.Dial, -1, http.ProxyURL(nil)
	api, err := kubernetes.NewForConfig(config)
	h.Must(err)
	return api
}

const localBalancer = "127.0.0.1:6444"

// spreadDemo runs the demo program on each of the nodes, as the pod on-NODE behind the Service on-NODE.
func spreadDemo(server host, nodes ...host) {
	server.T.Helper()
	var manifest strings.Builder
	for _, h := range nodes {
		h.ImportDemo()
		fmt.Fprintf(&manifest, `---
apiVersion: v1
kind: Pod
metadata: {name: on-%[1]s, labels: {at: %[1]s}}
spec:
  nodeSelector: {kubernetes.io/hostname: %[1]s}
  containers: [{name: demo, image: "localhost/demo:1"}]
---
apiVersion: v1
kind: Service
metadata: {name: on-%[1]s}
spec: {type: NodePort, ipFamilyPolicy: PreferDualStack, selector: {at: %[1]s}, ports: [{port: 80, targetPort: 8080}]}
`, h.Name)
	}
	server.Eventually("the pods to be made", func() error {
		result := server.Exec([]byte(manifest.String()), "keelson", "kubectl", "apply", "-f", "-")
		return expect(result.Code == 0, "%s", result.Stderr)
	})
	for _, h := range nodes {
		server.Kubectl("wait", "--for=condition=Ready", "--timeout", server.Patience.String(), "pod/on-"+h.Name)
	}
}

// from is the command, for a server, that fetches a URL from the demo pod on this host.
func (h host) from(url string) []string {
	return []string{"keelson", "kubectl", "exec", "on-" + h.Name, "--", "/demo", "get", url}
}

func (h host) podAddresses(on host) []string {
	h.T.Helper()
	return strings.Fields(h.Kubectl("get", "pod", "on-"+on.Name, "-o", "jsonpath={.status.podIPs[*].ip}"))
}

func httpURL(address, port string) string { return "http://" + net.JoinHostPort(address, port) }

// checkPodsReach checks each family between two nodes' pods: directly, with the caller's own address, and by every kind of Service.
func (h host) checkPodsReach(from, to host) {
	h.T.Helper()
	hello := "Hello from on-" + to.Name
	own := h.podAddresses(from)
	services := strings.Fields(h.Kubectl("get", "service", "on-"+to.Name, "-o", "jsonpath={.spec.clusterIPs[*]}"))
	for i, address := range h.podAddresses(to) {
		h.Prints(hello+", to "+own[i]+"\n", from.from(httpURL(address, "8080"))...)
		h.Prints(hello+", to "+own[i]+"\n", from.from(httpURL(services[i], "80"))...)
	}
	h.Prints(hello, from.from("http://on-"+to.Name)...)
}

// checkPolicy checks that a default-deny policy shuts the pod on target off, and that a rule opens it to one caller only.
func (h host) checkPolicy(allowed, denied, target host) {
	h.T.Helper()
	const policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {podSelector: %s, ingress: [%s]}}"
	apply := func(name, selector, rule string) {
		h.Pipe(fmt.Appendf([]byte("---\n"), policy, name, selector, rule), "keelson", "kubectl", "apply", "-f", "-")
	}
	blocked := func(from host) {
		for _, address := range h.podAddresses(target) {
			h.Eventually(from.Name+" to be blocked", func() error {
				_, err := h.Try("keelson", "kubectl", "exec", "on-"+from.Name, "--", "/demo", "knock", net.JoinHostPort(address, "8080"))
				return expect(err != nil && strings.Contains(err.Error(), "i/o timeout"), "it ends with %v", err)
			})
		}
	}
	apply("default-deny", "{}", "")
	blocked(allowed)
	apply("allow", "{matchLabels: {at: "+target.Name+"}}", "{from: [{podSelector: {matchLabels: {at: "+allowed.Name+"}}}], ports: [{port: 8080}]}")
	h.checkPodsReach(allowed, target)
	blocked(denied)
	h.Kubectl("delete", "networkpolicies", "--all")
	h.checkPodsReach(denied, target)
}
