package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	auditLog = "/var/log/kubernetes/audit/audit.log"
	etcdFile = "/var/lib/keelson/etcd/member/snap/db"
)

func TestLongProfileOnThreeServers(t *testing.T) {
	long(t)
	hosts := newHosts(t, 4)
	one, servers := hosts[0], hosts[:3]
	one.configure("  profile: cis\n")
	form(hosts, 3)
	one.step("a new cluster passes the audit", func(h host) {
		for _, node := range hosts[1:] {
			node.in(h.T).ImportDemo()
		}
		h.DeployDemo()
		h.checkCIS(hosts)
	})
	one.step("another server takes the operator over", func(h host) {
		holder := func() string {
			return h.Kubectl("-n", "kube-system", "get", "lease", "keelson-operator", "-o", "jsonpath={.spec.holderIdentity}")
		}
		was := holder()
		leader := servers[slices.IndexFunc(servers, func(s host) bool { return s.Name == was })].in(h.T)
		leader.end("KILL", leader.Status().PID)
		h.Kubectl("-n", "kube-public", "delete", "networkpolicy", "keelson-same-namespace")
		h.Prints("keelson-same-namespace", "keelson", "kubectl", "-n", "kube-public", "get", "networkpolicies")
		// The stack engine, which has put that back, has a lease of its own.
		h.Eventually("another leader", func() error { return expect(holder() != was, "it is still %s", was) })
		leader.StartServer()
		leader.AwaitHealthy()
	})
	one.step("servers restart for another profile one at a time", func(h host) {
		h.configure("  profile: default\n")
		h.reload()
		var spans [][2]string
		for _, server := range servers {
			server = server.in(h.T)
			server.Prints("0\n", "sh", "-c", "grep -c protectKernelDefaults "+configDir+"kubelet.conf || :")
			server.AwaitHealthy()
			all := regexp.MustCompile(`(?m)^(\S+) (?:reloading the config|following a change).*\n(?:.*\n)*?(\S+) reloaded`).FindAllStringSubmatch(server.file("/var/log/keelson/keelson.log"), -1)
			spans = append(spans, [2]string(all[len(all)-1][1:]))
		}
		slices.SortFunc(spans, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
		h.T.Logf("the reloads: %v", spans)
		h.Equal("they are apart", spans[0][1] < spans[1][0] && spans[1][1] < spans[2][0], true)
		h.AwaitDemo()
	})
}

type finding struct{ ID, Result, Detail, Fix string }

// audit returns the findings by id, and checks that the exit code agrees with them.
func (h host) audit() (findings map[string]finding, failed []finding) {
	h.T.Helper()
	result := h.Exec(nil, "keelson", "audit", "-o", "json")
	var report struct{ Controls []finding }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		h.T.Fatalf("keelson audit: %s%s", result.Stdout, result.Stderr)
	}
	findings = map[string]finding{}
	for _, f := range report.Controls {
		if findings[f.ID] = f; f.Result == "fail" {
			failed = append(failed, f)
		}
		if f.Detail == "" || f.Result == "fail" && f.Fix == "" {
			h.T.Errorf("a finding lacks its evidence or its fix: %+v", f)
		}
	}
	h.Equal("the exit code", result.Code, min(1, len(failed)))
	return findings, failed
}

func (h host) awaitCleanAudit() (findings map[string]finding) {
	h.T.Helper()
	h.Eventually("a clean audit on "+h.Name, func() error {
		var failed []finding
		findings, failed = h.audit()
		return expect(len(failed) == 0, "%+v", failed)
	})
	return findings
}

// checkCIS needs the demo app, and an agent as the last host.
func (h host) checkCIS(hosts []host) {
	agent := hosts[len(hosts)-1].in(h.T)
	for _, node := range hosts {
		node = node.in(h.T)
		node.write("/var/lib/keelson/banner", "")
		node.Prints("protectKernelDefaults: true", "cat", configDir+"kubelet.conf")
		node.AwaitHealthy()
		h.Contains(node.Run("keelson", "status"), "profile cis")
	}
	for _, node := range hosts {
		findings := node.in(h.T).awaitCleanAudit()
		counts := map[string]int{}
		for _, f := range findings {
			counts[f.Result]++
		}
		h.T.Logf("the audit of %s: %v", node.Name, counts)
		h.Contains(h.Kubectl("get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/configz"), `"serverTLSBootstrap":true`)
	}

	h.Contains(h.Fails(1, "keelson", "kubectl", "run", "privileged", "--image", "localhost/demo:1", "--privileged"), `violates PodSecurity "restricted:latest"`)
	h.Kubectl("create", "secret", "generic", "canary", "--from-literal", "password="+rig.SecretValue)
	h.Kubectl("create", "configmap", "canary", "--from-literal", "said=in-the-clear-77d1")
	h.Eventually("etcd's file", func() error {
		return expect(strings.Contains(h.file(etcdFile), "in-the-clear-77d1"), "it lacks the ConfigMap")
	})
	h.Contains(h.file(etcdFile), "/registry/secrets/default/canary")
	h.Equal("the Secret's value is in etcd's file", strings.Contains(h.file(etcdFile), rig.SecretValue), false)
	h.Prints(`"verb":"create","user":{"username":"kubernetes-admin"`, "grep", `"resource":"secrets","namespace":"default","name":"canary"`, auditLog)
	h.Equal("the Secret's value is in the log", strings.Contains(h.file(auditLog), base64.StdEncoding.EncodeToString([]byte(rig.SecretValue))), false)
	h.Equal("etcd's user", h.Run("stat", "-c", "%U:%G", fmt.Sprint("/proc/", h.Status().Component("etcd").PID)), "etcd:etcd\n")

	// Workloads and DNS work, and only DNS is open in kube-system.
	h.Kubectl("rollout", "restart", "deployment/client")
	h.Kubectl("rollout", "status", "deployment/client")
	h.AwaitDemo()
	metrics := "http://" + h.Kubectl("-n", "kube-system", "get", "service", "kube-dns", "-o", "jsonpath={.spec.clusterIP}") + ":9153/metrics"
	h.Fails(1, rig.InClient("get", metrics)...)

	h.Kubectl("-n", "kube-public", "delete", "networkpolicy", "keelson-same-namespace")
	h.Kubectl("-n", "kube-system", "patch", "networkpolicy", "keelson-allow-dns", "--type", "merge", "-p", `{"spec":{"ingress":[]}}`)
	h.Kubectl("create", "namespace", "fresh")
	h.Prints("keelson-same-namespace", "keelson", "kubectl", "-n", "kube-public", "get", "networkpolicies")
	h.Prints("53", "keelson", "kubectl", "-n", "kube-system", "get", "networkpolicy", "keelson-allow-dns", "-o", "jsonpath={.spec.ingress}")
	h.Prints("false", "keelson", "kubectl", "-n", "fresh", "get", "serviceaccount", "default", "-o", "jsonpath={.automountServiceAccountToken}")

	for name, request := range map[string]struct{ dns, ip, answer string }{
		"own":             {agent.Name, agent.Node.Address, "Approved"},
		"another-name":    {"kubernetes", agent.Node.Address, "is not the node's name"},
		"another-address": {agent.Name, h.Node.Address, "is not an address of the node"},
	} {
		agent.Pipe(agent.servingRequest(name, request.dns, request.ip), "keelson", "kubectl", "--kubeconfig", "/etc/kubernetes/kubelet.conf", "create", "--validate=false", "-f", "-")
		h.Prints(request.answer, "keelson", "kubectl", "get", "csr", name, "-o", "jsonpath={.status.conditions}")
	}
	h.Equal("a denied request's certificate", h.Kubectl("get", "csr", "another-name", "another-address", "-o", "jsonpath={.items[*].status.certificate}"), "")
}

func (h host) servingRequest(name, dns, ip string) []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Must(err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "system:node:" + h.Name, Organization: []string{"system:nodes"}}, DNSNames: []string{dns}, IPAddresses: []net.IP{net.ParseIP(ip)},
	}, key)
	h.Must(err)
	return fmt.Appendf(nil, "apiVersion: certificates.k8s.io/v1\nkind: CertificateSigningRequest\nmetadata: {name: %s}\n"+
		"spec: {signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth], request: %s}",
		name, base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})))
}
