package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

// serveIssuer is an OpenID provider at issuer.test on this host. It returns its URL, and a token for Ada.
func (h host) serveIssuer(own tls.Certificate) (issuer, token string) {
	issuer = "https://issuer.test:8443"
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	h.Must(err)
	encode := base64.RawURLEncoding.EncodeToString
	server := &http.Server{TLSConfig: &tls.Config{Certificates: []tls.Certificate{own}}, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"issuer": %[1]q, "jwks_uri": %[1]q, "keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": %q}]}`, issuer, encode(key.N.Bytes()))
	})}
	var (
		listener net.Listener
		serving  sync.WaitGroup
	)
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", ":8443"); return err }))
	serving.Go(func() { _ = server.ServeTLS(listener, "", "") })
	h.T.Cleanup(func() { server.Close(); serving.Wait() })
	signed := encode([]byte(`{"alg": "RS256"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss": %q, "aud": "cluster", "sub": "1", "name": "ada", "teams": ["ops"], "exp": %d}`, issuer, time.Now().Add(time.Hour).Unix()))
	sum := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, sum[:])
	h.Must(err)
	return issuer, signed + "." + encode(signature)
}

func TestExtendedAddressesAndSignIn(t *testing.T) {
	extended(t)
	hosts := newHosts(t, 2)
	h, agent := hosts[0], hosts[1]
	agent.DumpOnFailure()
	h.write("/etc/hosts", "127.0.0.1 localhost issuer.test\n")
	issuer, token := h.serveIssuer(h.selfSigned("issuer.test"))
	h.write("/etc/keelson/audit.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: ['oidc:ada']}]\n")
	spec := `  bindAddress: ` + h.Node.Address + `
  externalIP: 203.0.113.5
  clusterDNS: 10.43.0.53
  snapshotter: native
  auditPolicy: /etc/keelson/audit.yaml
  oidc: {issuerURL: "` + issuer + `", clientID: cluster, caFile: /etc/keelson/issuer.test.crt, usernameClaim: name, groupsClaim: teams}
`
	h.configure(spec)
	h.StartServer()
	h.AwaitHealthy()
	h.DeployDemo()
	agent.configure("  externalIP: 203.0.113.6\n")
	agent.Join("agent", h.Node, h.Token("agent"))
	agent.AwaitHealthy()

	h.step("addresses", func(h host) {
		// Cluster API reaches the node API by a port-forward, which ends at the loopback address.
		listening := strings.Replace(h.Run("ss", "-Hltn"), "127.0.0.1:9345 ", "", 1)
		for _, port := range []string{":6443 ", ":9345 ", ":10250 "} {
			h.Contains(listening, h.Node.Address+port)
			h.Equal("listeners on "+port, strings.Count(listening, port), 1)
		}
		h.shows("203.0.113.5 203.0.113.6", "nodes", "-o", `jsonpath={..addresses[?(@.type=="ExternalIP")].address}`)
		h.shows("<>", "nodes", "-o", "jsonpath=<{..taints}>")
		h.Kubectl("--tls-server-name", "203.0.113.5", "get", "nodes")
		h.Contains(h.Run(rig.InClient("cat", "/etc/resolv.conf")...), "nameserver 10.43.0.53")
		h.Contains(h.Run("keelson", "node", "list"), agent.Name)
		h.Lacks(h.Exec(nil, "keelson", "audit").Stdout, "connection refused")
	})
	h.step("the snapshotter", func(h host) {
		h.Contains(h.Run("keelson", "ctr", "snapshots", "--snapshotter", "native", "list"), "Active")
		h.Lacks(h.Run("keelson", "ctr", "snapshots", "--snapshotter", "overlayfs", "list"), "sha256")
	})
	h.step("a provider's token, and the audit policy", func(h host) {
		whoami := []string{"keelson", "kubectl", "--kubeconfig", "/dev/null", "--server", "https://" + h.Node.Address + ":6443",
			"--certificate-authority", "/etc/kubernetes/pki/ca.crt", "auth", "whoami", "--token"}
		h.Prints("oidc:ops", append(whoami, token)...)
		h.Fails(1, append(whoami, token[:len(token)-8]+"AAAAAAAA")...)
		h.Prints(`"username":"oidc:ada"`, "cat", "/var/log/kubernetes/audit/audit.log")
		h.Lacks(h.file("/var/log/kubernetes/audit/audit.log"), "kubernetes-admin")
	})
	h.step("without the scheduler and kube-proxy", func(h host) {
		h.change(spec + "  disable: [scheduler, kube-proxy, coredns]\n")
		for _, node := range hosts {
			node.in(h.T).Eventually("kube-proxy to go", func() error {
				return expect(!strings.Contains(node.Run("nft", "list", "tables"), "kube-proxy") && node.Status().Component("kube-proxy").PID == 0, "it is there")
			})
		}
		h.awaitGone("-n", "kube-system", "pod", "kube-scheduler-"+h.Name)
		h.Kubectl("run", "waiting", "--image", "localhost/demo:1")
		h.Kubectl("run", "placed", "--image", "localhost/demo:1", "--overrides", `{"spec": {"nodeName": "`+h.Name+`"}}`)
		h.shows("Running", "pod", "placed")
		h.Equal("its node", h.Kubectl("get", "pod", "waiting", "-o", "jsonpath={.spec.nodeName}"), "")
		h.change(spec)
		h.AwaitDemo()
	})
}

func TestExtendedOthersParts(t *testing.T) {
	extended(t)
	h := newHost(t)
	// The operator's own containerd is this file under another name, with its default directories.
	h.Sh("mkdir -p /opt/own /opt/cni/bin /etc/cni/net.d; ln -s /usr/local/bin/keelson /opt/own/containerd")
	for name, dir := range map[string]string{"runc": "/opt/own/", "containerd-shim-runc-v2": "/opt/own/", "bridge": "/opt/cni/bin/", "host-local": "/opt/cni/bin/"} {
		h.Must(h.Put(dir+name, h.Read(".build/payload/"+name), 0o755))
	}
	pause := regexp.MustCompile(`localhost/keelson/pause:[\w.]+`).FindString(h.Run("keelson", "plan"))
	h.write("/etc/containerd/config.toml", `version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = '`+pause+`'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
[plugins.'io.containerd.cri.v1.runtime'.cni]
use_internal_loopback = true
`)
	own, err := h.Start("/var/log/own-containerd.log", "env", "PATH=/opt/own:/usr/sbin:/usr/bin", "/opt/own/containerd")
	h.Must(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.Run("tail", "-n", "15", "/var/log/own-containerd.log"))
		}
	})
	h.Eventually("its socket", func() error { return expect(h.exists("/run/containerd/containerd.sock"), "not there") })

	// As others' pod networks do, the chart has a pod put a config into the usual directory.
	h.write("/srv/network.tgz", string(chartArchive(h, "network", "1.0.0", map[string]string{"templates/all.yaml": `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network}
spec:
  selector: {matchLabels: {app: network}}
  template:
    metadata: {labels: {app: network}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
      containers:
        - name: network
          image: localhost/shell:1
          volumeMounts: [{name: cni, mountPath: /cni}]
          command: [/sh, -c, 'echo "$0" >/cni/10-own.conf; exec /demo',
            '{"cniVersion": "1.0.0", "name": "own", "type": "bridge", "bridge": "own0", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "{{ .Values.range }}"}}']
`})))
	h.Must(h.Put("/var/lib/keelson/images/shell.tar", h.Image("localhost/shell:1", nil, map[string]string{"/sh": "/bin/sh", "/demo": build.Path(".build/demo")}), 0o644))
	h.write("/etc/keelson/cloud.conf", "region = north")
	h.configure(`  runtimeEndpoint: /run/containerd/containerd.sock
  cni: none
  charts: {network: {chart: /srv/network.tgz, namespace: kube-system, values: {range: 10.42.0.0/24}}}
  cloudProvider: {name: external, config: /etc/keelson/cloud.conf}
`)
	h.StartServer()
	h.AwaitHealthy()

	h.step("a new node waits for its cloud", func(h host) {
		h.shows("node.cloudprovider.kubernetes.io/uninitialized", "nodes", "-o", "jsonpath={..taints}")
		h.shows(base64.StdEncoding.EncodeToString([]byte("region = north")), "-n", "kube-system", "secret", "cloud-config", "-o", "yaml")
		h.Kubectl("taint", "node", h.Name, "node.cloudprovider.kubernetes.io/uninitialized-")
	})
	h.step("pods run in that containerd, on the chart's network", func(h host) {
		h.DeployDemo()
		h.Contains(h.Run("ip", "link"), "own0")
		h.Lacks(h.Run("ip", "link"), "flannel", "keelson0")
		h.Contains(h.Sh("ls /run/containerd/io.containerd.runtime.v2.task"), "k8s.io")
		h.Equal("a containerd of the node's", h.Status().Component("containerd").PID, 0)
	})
	h.step("reset ends the pods and leaves containerd", func(h host) {
		h.Run("keelson", "reset", "--yes")
		h.Equal("containerd is alive", h.alive(own), true)
		h.Lacks(h.Sh("cat /proc/[0-9]*/cmdline 2>/dev/null || true"), "/demo", "kube-apiserver")
	})
}
