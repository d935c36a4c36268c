package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"regexp"
	"strings"

	"keelson.dev/keelson/tests/internal/rig"
)

func asNode(kubeconfig string, args ...string) []string {
	return append([]string{"keelson", "kubectl", "--kubeconfig", "/etc/kubernetes/" + kubeconfig}, args...)
}

func checkAgentLimits(server, agent host) {
	// All that it holds: its own keys, and no CA's.
	agent.Equal("an agent's keys", agent.Sh(`grep -rlE 'PRIVATE KEY|client-key-data' /etc/kubernetes /var/lib/keelson/*.* /var/lib/keelson/config | sort | xargs -n1 basename | xargs`),
		"kube-proxy.conf kubelet.conf balancer.key kubelet.key node.key pod-network.conf node.key\n")
	key := strings.Split(agent.file("/etc/kubernetes/pki/kubelet.key"), "\n")[1]
	server.Equal("the agent's key on the server", server.Exec(nil, "grep", "-rlF", "--", key, "/etc/kubernetes", "/var/lib/keelson/etcd", "/var/log/keelson").Stdout, "")

	// The node API, with the agent's own key and a valid agent's token.
	own, err := tls.X509KeyPair(selfSigned(agent, agent.file("/var/lib/keelson/node.key")), []byte(agent.file("/var/lib/keelson/node.key")))
	agent.Must(err)
	client := &http.Client{Transport: &http.Transport{DialContext: agent.Dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{own}}}}
	defer client.CloseIdleConnections()
	parts := strings.Split(server.Token("agent"), ".")
	post := func(route string, body any) string {
		content, err := json.Marshal(body)
		agent.Must(err)
		request, err := http.NewRequest(http.MethodPost, server.URL()+route, bytes.NewReader(content))
		agent.Must(err)
		request.SetBasicAuth(parts[2], parts[3])
		response, err := client.Do(request)
		agent.Must(err)
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		agent.Lacks(string(answer), "secrets")
		return response.Status + " " + string(answer)
	}
	type object = map[string]any
	agent.Contains(post("/v1/node", object{}), "200 OK", "host1")
	agent.Contains(post("/v1/join", object{"role": "server", "name": "sly", "addresses": []string{"10.99.0.99"}}), "403", "token-role")
	agent.Contains(post("/v1/join", object{"role": "agent", "name": agent.Name, "addresses": []string{agent.Node.Address}}), "200 OK {}")
	agent.Contains(post("/v1/etcd/learner", object{}), "403", "not-a-server")
	agent.Contains(post("/v1/node", object{"addresses": []string{server.Node.Address}}), "403", "address-taken")
	agent.Contains(post("/v1/node", object{"padding": strings.Repeat("x", 20_000)}), "413")
	identity := server.Run("sh", "-c", "keelson etcdctl get --print-value-only /keelson/nodes/"+agent.Name)
	group := "keelson:identity:" + regexp.MustCompile(`"keyID":"(\w+)"`).FindStringSubmatch(identity)[1]
	ask := func(name string, groups ...string) string {
		return post("/v1/certificate", object{"pem": request(agent, name, groups)})
	}
	agent.Contains(ask("system:node:"+agent.Name, "system:nodes", group), "200 OK", "BEGIN CERTIFICATE")
	agent.Contains(ask("system:node:host5", "system:nodes", group), "403")
	agent.Contains(ask("system:node:"+agent.Name, "system:nodes"), "403")
	agent.Contains(ask("system:node:"+agent.Name, "system:masters", group), "403")

	// etcd, at both its ports. The same call works with a server's certificate.
	curl := func(on host, stem, port string) rig.Result {
		return on.Exec(nil, "curl", "-fsSk", "--http1.1", "--cert", "/etc/kubernetes/pki/"+stem+".crt", "--key", "/etc/kubernetes/pki/"+stem+".key", "https://"+server.Node.Address+":"+port+"/version")
	}
	for _, port := range []string{"2379", "2380"} {
		server.Contains(curl(server, "etcd/healthcheck-client", port).Stdout, "etcdserver")
		for _, stem := range []string{"balancer", "kubelet"} {
			agent.Equal("etcd's answer to the agent", curl(agent, stem, port).Stdout, "")
		}
	}

	// The API, as another node.
	server.Kubectl("create", "secret", "generic", "private")
	agent.Run(asNode("kubelet.conf", "annotate", "node", agent.Name, "said=so")...)
	for _, kubeconfig := range []string{"kubelet.conf", "kube-proxy.conf", "pod-network.conf"} {
		for _, command := range []string{
			"annotate node host5 said=so", "delete pod on-host5", "get secret private", "exec on-host5 -- /demo cat /demo",
			"-n kube-node-lease annotate lease host5 said=so", "get --raw /api/v1/nodes/host5/proxy/pods",
		} {
			agent.Contains(strings.ToLower(agent.Fails(1, asNode(kubeconfig, strings.Fields(command)...)...)), "forbidden")
		}
	}
}

func selfSigned(h host, keyPEM string) []byte {
	block, _ := pem.Decode([]byte(keyPEM))
	key, err := x509.ParseECPrivateKey(block.Bytes)
	h.Must(err)
	der, err := x509.CreateCertificate(cryptorand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	h.Must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func request(h host, name string, groups []string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	h.Must(err)
	der, err := x509.CreateCertificateRequest(cryptorand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: name, Organization: groups}}, key)
	h.Must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

func checkRemoval(servers []host, agent host) {
	h := servers[0]
	agent.Sh("cp -r /etc/kubernetes /etc/kept")
	kept := func(server host, kubeconfig string) rig.Result {
		return agent.Exec(nil, "keelson", "kubectl", "--kubeconfig", "/etc/kept/"+kubeconfig, "--server", "https://"+server.Node.Address+":6443",
			"get", "--raw", "/api/v1/nodes?fieldSelector=metadata.name="+agent.Name)
	}
	checkLockedOut := func() {
		for _, server := range servers {
			for _, kubeconfig := range []string{"kubelet.conf", "kube-proxy.conf", "pod-network.conf"} {
				h.Contains(kept(server, kubeconfig).Stderr, "Forbidden", "this node was removed from the cluster")
			}
		}
	}
	h.Contains(kept(h, "kubelet.conf").Stdout, "NodeList")

	h.Contains(h.Fails(2, "keelson", "node", "remove", agent.Name), "--yes")
	h.Contains(h.Fails(1, "keelson", "node", "remove", "nobody", "--yes"), `no node named "nobody"`)
	h.Kubectl("create", "poddisruptionbudget", "keep", "--selector", "at="+agent.Name, "--min-available", "1")
	h.Contains(h.Fails(1, "keelson", "node", "remove", agent.Name, "--yes", "--timeout", "2s"), "disruption budget", "still a member")
	h.Kubectl("delete", "poddisruptionbudget", "keep")
	h.Run("keelson", "node", "remove", agent.Name, "--yes")
	checkLockedOut()
	h.Lacks(h.Kubectl("get", "nodes,pods", "-o", "name")+h.Run("keelson", "node", "list"), agent.Name)
	agent.nothingRuns()
	agent.Contains(agent.Fails(1, "keelson", "status"), "was removed from its cluster")
	agent.Contains(agent.Fails(1, "keelson", "agent"), "was removed from its cluster")

	// The lockout needs no supervisor. Any node may read a Service, and no earlier answer about this one is cached.
	h.end("KILL", h.Status().PID)
	h.Contains(agent.Fails(1, "keelson", "kubectl", "--kubeconfig", "/etc/kept/kubelet.conf", "--server", "https://"+h.Node.Address+":6443", "get", "--raw", "/api/v1/namespaces/default/services/on-host1"), "InternalError")
	h.restart("server")
	h.AwaitHealthy()

	agent.Sh("keelson reset --yes; rm -r /etc/keelson")
	agent.Join("agent", h.Node, h.Token("agent"))
	agent.AwaitHealthy()
	checkLockedOut()
}
