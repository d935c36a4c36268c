package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// fetch is the status with which a server answers this host's download.
func (h host) fetch(server host, path, token string) string {
	h.T.Helper()
	header := ""
	if token != "" {
		header = "Authorization: Bearer " + token
	}
	return h.Pipe([]byte(header), "curl", "-sk", "--noproxy", "*", "-r", "0-9", "-H", "@-", "-o", "/dev/null", "-w", "%{http_code}", server.URL()+path)
}

// asks runs kubectl on this host, against a server and with a kubeconfig of this host's.
func asks(server host, kubeconfig string, args ...string) []string {
	return append([]string{"keelson", "kubectl", "--kubeconfig", kubeconfig, "--server", "https://" + server.Node.Address + ":6443"}, args...)
}

func TestDoorsOfTheNodeAPI(t *testing.T) {
	doors(t)
	hosts := newHosts(t, 4)
	dumpOthers(hosts)
	h := hosts[0]
	const chosen, external = "only-for-agents-please", "10.99.0.14"
	h.StartServer("--agent-token", chosen, "--external-ip="+external)
	h.AwaitHealthy()
	processes := func(h host) string { return h.Sh("cat /proc/[0-9]*/cmdline 2>/dev/null || true") }

	h.try("a download needs a token", func(h host) {
		blank, token := hosts[3].in(h.T), h.Token("agent")
		for _, path := range []string{"/keelson", "/v1/builds/" + h.buildOf("keelson")} {
			for given, want := range map[string]string{"": "403", "a-guess-at-the-token": "403", token: "206", chosen: "206"} {
				h.Equal(path, blank.fetch(h, path, given), want)
			}
		}
		h.Run("keelson", "token", "revoke", token)
		h.Equal("with a revoked token", blank.fetch(h, "/keelson", token), "403")
	})
	h.try("no token stays in the process list", func(h host) {
		agent := hosts[2].in(h.T)
		agent.Join("agent", h.Node, chosen)
		agent.AwaitHealthy()
		h.Lacks(processes(h)+processes(agent), chosen)
		h.Contains(processes(h), "--external-ip="+external)
	})
	h.try("an agent cannot take a server's external address", func(h host) {
		blank := hosts[3].in(h.T)
		h.Contains(blank.refusedJoin(1, "agent", h, chosen), external+" is in", "externalIP")
		blank.Run("keelson", "reset", "--yes")
	})
	h.try("a credential that others can read is a warning", func(h host) {
		h.write("/etc/keelson/registries.yaml", "configs: {registry.test: {auth: {username: a, password: b}}}\n")
		h.Run("keelson", "reload")
		h.Contains(strings.Join(h.problems("credential-readable"), ""), "/etc/keelson/registries.yaml")
		h.Sh("chmod o-r /etc/keelson/registries.yaml")
		h.Run("keelson", "reload")
		h.awaitNo("credential-readable")
	})
	second := hosts[1]
	h.step("a server's token admits one server, and its file goes", func(h host) {
		second, blank := second.in(h.T), hosts[3].in(h.T)
		line := h.Token("server", "--print-install")
		token := regexp.MustCompile(`keelson1\.\S+`).FindString(line)
		h.Equal("a download", blank.fetch(h, "/keelson", token), "206")
		second.Sh("umount /usr/local/bin/keelson; rm /usr/local/bin/keelson")
		second.Sh(line)
		h.Equal("the token's file", second.exists("/etc/keelson/token"), false)
		h.Contains(blank.refusedJoin(1, "server", h, token), "the server host2 has joined with this token")
		h.Equal("a download after that", blank.fetch(h, "/keelson", token), "403")
		h.Contains(h.Run("keelson", "token", "list"), " used ")
		second.Sh(line)
		h.Equal("the token's file after a second run", second.exists("/etc/keelson/token"), false)
	})
	h.step("super-admin.conf mends what locks admin.conf out", func(h host) {
		h.Kubectl("delete", "--wait=false", "clusterrolebinding/keelson:super-admins", "clusterrole/keelson:super-admins", "clusterrole/cluster-admin")
		h.Prints("no", "sh", "-c", "keelson kubectl auth can-i get nodes; true")
		h.Prints("created", asks(h, "/etc/kubernetes/super-admin.conf", "create", "clusterrole", "cluster-admin", "--verb", "*", "--resource", "*.*")...)
		h.Prints("yes", "keelson", "kubectl", "auth", "can-i", "get", "nodes")
	})
	h.step("a removed server opens nothing, and its reset leaves only its volumes", func(h host) {
		second := second.in(h.T)
		second.Run("keelson", "snapshot", "save")
		second.write(dataDir+"/volumes/data/rows", "kept")
		second.Sh("cp -r /etc/kubernetes /var/kept")
		kubelet := []string{
			"curl", "-sk", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", "https://" + h.Node.Address + ":10250/runningpods/",
			"--cert", "/var/kept/pki/apiserver-kubelet-client.crt", "--key", "/var/kept/pki/apiserver-kubelet-client.key",
		}
		kubeconfigs := []string{"admin", "super-admin", "controller-manager", "scheduler"}
		for _, name := range kubeconfigs {
			second.Run(asks(h, "/var/kept/"+name+".conf", "get", "nodes")...)
		}
		h.Equal("the kubelet's answer", second.Run(kubelet...), "200")

		// It is off, so that only its reset can find out.
		second.Run("keelson", "node", "remove", second.Name, "--yes", "--force")
		second.powerCycle()
		for _, name := range kubeconfigs {
			h.Contains(second.Fails(1, asks(h, "/var/kept/"+name+".conf", "get", "--raw", "/api/v1/nodes")...), "this node was removed from the cluster")
		}
		second.Patience = 6 * time.Minute // a kubelet remembers a permission for five
		second.Prints("403", kubelet...)

		h.Contains(second.Fails(2, "keelson", "reset"), "the recovery key and the server's snapshots on this host (1)")
		h.Equal("snapshots before the answer", second.Sh("ls "+dataDir+"/snapshots | wc -l"), "1\n")
		second.Run("keelson", "reset", "--yes")
		h.Equal("what is left", second.Sh("find "+dataDir+" -type f"), dataDir+"/volumes/data/rows\n")
		h.AwaitHealthy()
	})
}

func TestDoorsAfterARestore(t *testing.T) {
	doors(t)
	hosts := newHosts(t, 5)
	dumpOthers(hosts)
	h := hosts[0]
	const chosen = "only-for-agents-please"
	h.configure("  agentToken: " + chosen + "\n")
	form(hosts[:2], 1)
	leaked, forgotten := h.Token("server"), h.Token("agent", "--ttl", "0")
	h.Run("keelson", "snapshot", "save", "--file", "/var/saved")
	hosts[2].Join("agent", h.Node, forgotten)
	hosts[2].AwaitHealthy()
	for _, gone := range hosts[1:3] {
		gone.Sh("cp /etc/kubernetes/kubelet.conf /var/kubelet.conf")
		h.Run("keelson", "node", "remove", gone.Name, "--yes")
	}
	h.Run("keelson", "token", "revoke", leaked)
	h.Run("keelson", "token", "revoke", regexp.MustCompile(`(\w+) +agent +valid +never +the config key`).FindStringSubmatch(h.Run("keelson", "token", "list"))[1])
	admitsNobody := func(server host) {
		server.T.Helper()
		blank := hosts[4].in(server.T)
		server.Contains(blank.refusedJoin(1, "server", server, leaked), "the token was revoked")
		server.Contains(blank.refusedJoin(1, "agent", server, forgotten), "the token was revoked")
		server.Contains(blank.refusedJoin(1, "agent", server, chosen), "token")
		server.Equal("a download", blank.fetch(server, "/keelson", leaked), "403")
	}
	listsPods := func(server host) []string {
		return asks(server, "/var/kubelet.conf", "get", "--raw", "/api/v1/services")
	}

	h.step("on a member", func(h host) {
		h.Run("keelson", "snapshot", "restore", "/var/saved", "--yes")
		h.AwaitHealthy()
		admitsNobody(h)
		for _, gone := range h.within(hosts[1:3]) {
			h.Contains(gone.Fails(1, listsPods(h)...), "this node was removed from the cluster")
		}
	})
	h.step("on a blank host", func(h host) {
		restored := hosts[3].in(h.T)
		h.Run("cp", dataDir+"/recovery-key", "/var/key")
		h.copyTo(restored, "/var/saved", "/var/key")
		h.Must(h.Do("cut"))
		said := restored.Exec(nil, "keelson", "snapshot", "restore", "/var/saved", "--recovery-key-file", "/var/key").Stderr
		restored.Contains(said, "trusts these nodes", "host1, a server at 10.99.0.11", "host2, an agent at 10.99.0.12", "keelson node remove")
		restored.Lacks(said, "host3")
		restored.restart("server")
		restored.AwaitHealthy()
		admitsNobody(restored)

		listed, unlisted := hosts[1].in(h.T), hosts[2].in(h.T)
		restored.Contains(unlisted.Fails(1, listsPods(restored)...), "the restored cluster does not know this node")
		listed.Run(listsPods(restored)...)
		restored.Run("keelson", "node", "remove", listed.Name, "--yes")
		restored.Contains(listed.Fails(1, listsPods(restored)...), "this node was removed from the cluster")

		joiner := hosts[4].in(h.T)
		joiner.Join("agent", restored.Node, restored.Token("agent"))
		joiner.AwaitHealthy()
	})
}
