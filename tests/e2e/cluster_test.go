package e2e

import (
	"crypto/tls"
	"encoding/json"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestClusterOnAMinimalRoot(t *testing.T) {
	t.Parallel()
	hosts := newHosts(t, 2, "--minimal")
	h := hosts[0]
	h.Contains(h.Fails(127, "sh"), "sh")
	for _, path := range []string{"/etc/passwd", "/etc/hosts", "/etc/resolv.conf", "/tmp"} {
		h.Must(os.RemoveAll(h.Path(path)))
	}
	h.StartServer()
	h.AwaitHealthy()
	h.DeployWorkloads()
	h.CheckWorkloads(hosts[1].Node)
	h.step("a restarted kube-proxy keeps its Services", func(h host) {
		h.end("KILL", h.Status().Component("kube-proxy").PID)
		h.AwaitHealthy()
		// It sweeps what it takes for leftovers at the first change.
		h.Kubectl("expose", "deployment", "demo", "--name", "later", "--port", "80", "--target-port", "8080")
		h.Prints("Hello from demo-", rig.InClient("get", "http://later")...)
		h.AwaitHealthy()
	})
	h.Run("keelson", "reset", "--yes")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	hosts := newHosts(t, 2)
	h, other := hosts[0], hosts[1]
	h.Equal("default route", h.Run("ip", "route", "show", "default"), "")

	h.step("before the first start", func(h host) {
		h.Contains(h.Fails(1, "keelson", "status"), "not running", "keelson server")
		h.Contains(h.Run("keelson", "check"), "This host can run a server.")
		plan := h.Run("keelson", "plan")
		h.Contains(plan, "type: Node", "type: RBAC", "create  /etc/kubernetes/admin.conf", "start   kubelet")
		h.Lacks(plan, "PRIVATE KEY", "secretbox")
		h.Equal("a second plan", h.Run("keelson", "plan"), plan)
		h.Contains(h.Run("keelson", "crictl", "--version"), "crictl version v1.")
		h.wroteNothing()
	})

	h.StartServer()
	status := h.AwaitHealthy()
	h.Equal("the address of a host with one card and no default route", status.Address, h.Node.Address)
	h.DeployWorkloads()
	h.CheckWorkloads(other.Node)

	h.step("start-up shows its steps and what to type next", func(h host) {
		log := h.file(rig.ServerLog)
		for _, step := range []string{"preflight", "etcd", "kube-apiserver", "node ready", "cluster DNS"} {
			h.Equal(step+" with its time", regexp.MustCompile(`(?m)^ +\d+\.\ds  `+step+` +took \d+\.\ds$`).MatchString(log), true)
		}
		h.Contains(log, "The cluster is up", "keelson kubectl get pods -A")
		h.Lacks(log, "grpc")
	})
	h.step("pods leave the cluster from the node's address", func(h host) {
		_, err := other.Start("/var/log/demo.log", rig.Demo)
		h.Must(err)
		h.Prints("Hello from host2, to "+h.Node.Address, rig.InClient("get", "http://"+other.Node.Address+":8080")...)
	})
	h.step("a partition cuts the node off, and it works on", func(h host) {
		url := "http://" + h.Node.Address + ":30080"
		h.Must(h.Do("partition"))
		other.in(h.T).Fails(1, rig.Demo, "get", url)
		h.Equal("healthy", h.Status().Healthy, true)
		h.Must(h.Do("heal"))
		other.in(h.T).Prints("Hello from exposed", rig.Demo, "get", url)
	})
	h.step("secure by default", func(h host) { checkSecurity(h, other) })
	h.step("tools", checkTools)
	h.step("images", checkImages)
	h.step("the host matches the plan", func(h host) { h.Contains(h.Run("keelson", "plan", "--diff"), "match the plan") })
	h.step("components share one executable", func(h host) {
		inodes := h.Sh(`for p in /proc/[0-9]*; do case $(cat $p/comm 2>/dev/null) in kube*|etcd|containerd|pod-network) stat -Lc %d:%i $p/exe;; esac; done | sort | uniq -c`)
		h.Equal("processes by inode", regexp.MustCompile(`^ +8 \d+:\d+\n$`).MatchString(inodes), true)
	})
}

func (h host) wroteNothing() {
	h.T.Helper()
	for _, path := range []string{"/var/lib/keelson", "/etc/kubernetes", "/var/lib/kubelet", "/var/log/keelson"} {
		h.Equal(path+" exists", h.exists(path), false)
	}
}

func checkSecurity(h, other host) {
	// A stranger on the network: no certificate, and no care for the server's.
	stranger := &http.Client{Transport: &http.Transport{DialContext: other.Dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	defer stranger.CloseIdleConnections()
	get := func(port, path string) string {
		response, err := stranger.Get("https://" + net.JoinHostPort(h.Node.Address, port) + path)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		return response.Status
	}
	h.Contains(get("10250", "/pods"), "401")
	h.Contains(get("6443", "/api/v1/secrets"), "403")
	for _, port := range []string{"2379", "2380"} {
		h.Equal("etcd answers a stranger on "+port, strings.HasPrefix(get(port, "/version"), "200"), false)
	}
	var open []string
	for line := range strings.Lines(h.Sh(`ss -Hltn | awk '{print $4}' | grep -v '^127\.\|^\[::1\]' | sed 's/.*://' | sort -un`)) {
		open = append(open, strings.TrimSpace(line))
	}
	h.Equal("ports open to the network", strings.Join(open, " "), "2379 2380 6443 9345 9348 10250")

	const pki = "/etc/kubernetes/pki/"
	h.Run("keelson", "etcdctl", "--command-timeout=2s", "member", "list")
	h.Fails(1, "keelson", "etcdctl", "--command-timeout=2s", "--cert", pki+"apiserver-kubelet-client.crt", "--key", pki+"apiserver-kubelet-client.key", "member", "list")
	stored := h.Run("keelson", "etcdctl", "get", "/registry/secrets/default/credentials")
	h.Contains(stored, "k8s:enc:secretbox:v1:")
	h.Lacks(stored, rig.SecretValue)

	asNode := []string{"keelson", "kubectl", "--kubeconfig", "/etc/kubernetes/kubelet.conf"}
	h.Kubectl("create", "secret", "generic", "unrelated")
	h.Run(append(asNode, "get", "secret", "credentials")...)
	h.Contains(h.Fails(1, append(asNode, "get", "secret", "unrelated")...), "Forbidden")
	h.Contains(h.Fails(1, append(asNode, "label", "node", h.Name, "node-restriction.kubernetes.io/trusted=yes")...), "not allowed to modify labels")

	keys := 0
	for _, dir := range []string{"/etc/kubernetes", "/var/lib/keelson/secrets", "/var/lib/keelson/config"} {
		h.Must(filepath.WalkDir(h.Path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			if regexp.MustCompile(`PRIVATE KEY|client-key-data|secretbox|"secret"`).Match(content) {
				info, _ := entry.Info()
				h.Equal("mode of "+path, info.Mode(), fs.FileMode(0o600))
				keys++
			}
			return err
		}))
	}
	h.Equal("files with keys", keys, 31)
}

func checkTools(h host) {
	var version map[string]string
	h.Must(json.Unmarshal([]byte(h.Run("keelson", "version", "-o", "json")), &version))
	for name, value := range version {
		h.Equal(name+" has a version", value != "" && value != "unstamped", true)
	}
	// What the file says of itself is what the running programs say.
	h.Contains(h.Kubectl("version"), "Client Version: "+version["kubernetes"], "Server Version: "+version["kubernetes"])
	h.Contains(h.Kubectl("get", "nodes", "-o", "wide"), version["kubernetes"], "containerd://"+strings.TrimPrefix(version["containerd"], "v"))
	h.Contains(h.Run("keelson", "etcdctl", "endpoint", "status"), strings.TrimPrefix(version["etcd"], "v"))
	h.Contains(h.Run("/var/lib/keelson/bin/runc", "--version"), "runc version "+strings.TrimPrefix(version["runc"], "v"), "libseccomp")
	h.Contains(h.Run("keelson", "logs", "coredns"), "CoreDNS-"+strings.TrimPrefix(version["coreDNS"], "v"))
	h.Contains(h.Sh("/var/lib/keelson/bin/bridge 2>&1"), version["cniPlugins"])

	h.Contains(h.Run("keelson", "ctr", "images", "list", "-q"), "localhost/demo:1")
	h.Contains(h.Run("keelson", "crictl", "pods"), "kube-apiserver-host1")
	h.Contains(h.Fails(1, "keelson", "kubectl", "del", "pod", "exposed"), `unknown command "del"`)
	h.Contains(h.Sh("ln -s /usr/local/bin/keelson /tmp/kubectl; /tmp/kubectl get nodes"), "host1")

	h.Contains(h.Run("keelson", "logs"), "The cluster is up")
	h.Contains(h.Run("keelson", "logs", "kube-apiserver", "-n", "-1"), "Serving securely on")
	h.Equal("lines of the kubelet's log", strings.Count(h.Run("keelson", "logs", "kubelet", "-n", "3"), "\n"), 3)
	h.Contains(h.Run("bash", "-c", `source <(keelson completion bash); COMP_WORDS=(keelson logs kube-s); COMP_CWORD=2; _keelson; echo "${COMPREPLY[@]}"`), "kube-scheduler\n")
}
