package e2e

import (
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

const configDir = "/var/lib/keelson/config/"

// acmeHosts boots hosts whose keelson is the distribution in tests/acme.
func acmeHosts(t *testing.T, count int) []host {
	t.Helper()
	return newHostsOf(t, ".build/acme", count)
}

// form makes a cluster of the hosts, the first of them its servers.
func form(hosts []host, servers int) {
	hosts[0].T.Helper()
	hosts[0].StartServer()
	hosts[0].AwaitHealthy()
	for i, h := range hosts[1:] {
		role := "agent"
		if i+1 < servers {
			role = "server"
		}
		h.DumpOnFailure()
		h.Join(role, hosts[0].Node, hosts[0].Token(role))
	}
	for _, h := range hosts {
		h.AwaitHealthy()
	}
}

func TestExtendedDistributionOfOnesOwn(t *testing.T) {
	extended(t)
	hosts := acmeHosts(t, 3)
	one, servers := hosts[0], hosts[:2]
	if lines := strings.Count(string(one.Read("tests/acme/main.go")), "\n"); lines >= 100 {
		t.Errorf("the distribution has %d lines", lines)
	}
	one.configure("  profile: first\n")
	form(hosts, 2)

	tokens := map[string]string{}
	secretActs := func(h host, name string) {
		for _, server := range servers {
			server = server.in(h.T)
			server.Eventually("the secret", func() error { return expect(server.exists(configDir+name), "it is not there") })
			server.Equal("its mode", server.Run("stat", "-c", "%a", configDir+name), "600\n")
			server.Equal("the secret on "+server.Name, server.file(configDir+name), servers[0].file(configDir+name))
			tokens[name], _, _ = strings.Cut(server.file(configDir+name), ",")
			server.Prints("robot", "keelson", "kubectl", "--kubeconfig", "/dev/null", "--server", "https://127.0.0.1:6443", "--insecure-skip-tls-verify", "--token", tokens[name], "auth", "whoami")
			server.AwaitHealthy()
			server.Contains(server.file("/var/log/acme/audit.log"), `"username":"robot"`)
			server.Lacks(server.file("/var/lib/keelson/etcd/member/snap/db")+server.Run("keelson", "plan")+server.Run("keelson", "logs"), tokens[name])
		}
		h.Equal("the secret is on the agent", hosts[2].exists(configDir+name), false)
	}
	one.step("its profile acts on every node", func(h host) {
		h.Contains(h.Run("keelson", "version"), "acme", "v7.0.0")
		secretActs(h, "first.csv")
		h.Contains(h.file("/etc/kubernetes/manifests/kube-scheduler.yaml"), "--kube-api-qps=77")
		h.Equal("pods of each node", h.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}"), "42 42 42")
		for _, node := range hosts {
			h.Equal("the sysctl", node.in(h.T).Run("cat", "/proc/sys/net/ipv4/tcp_keepalive_time"), "123\n")
			h.Contains(node.file("/etc/sysctl.d/90-keelson-profile.conf"), "net.ipv4.tcp_keepalive_time = 123\n")
		}
	})
	one.step("its stack, operation and audit check act", func(h host) {
		result := h.Exec(nil, "keelson", "acme", "greeting", "domain")
		h.Equal("the operation", result, rig.Result{Stdout: "cluster.local\n", Stderr: "Next: wave back\n"})
		h.Contains(h.Fails(1, "keelson", "audit", "--only", "acme"), "FAIL", "There is a banner", "fix: write one")
		h.write("/var/lib/keelson/banner", "")
		h.Contains(h.Run("keelson", "audit", "--only", "acme.1"), "1 pass, 0 fail")
	})
	one.step("every node has its bundled image", func(h host) {
		for _, node := range hosts {
			h.Equal("the image is pinned", node.in(h.T).images()["localhost/demo:1"], true)
		}
		h.Pipe(h.Read("cmd/demo/demo.yaml"), "keelson", "kubectl", "apply", "-f", "-")
		h.AwaitDemo()
	})
	one.step("operations are commands and tools", func(h host) { h.checkOperations(hosts[2]) })
	one.step("a later secret is used only once every server has it", func(h host) {
		two := hosts[1].in(h.T)
		two.end("TERM", two.Status().PID)
		h.configure("  profile: later\n")
		h.reload()
		h.Prints("later.csv is not in use until "+two.Name, "keelson", "status")
		h.Lacks(h.file("/etc/kubernetes/manifests/kube-apiserver.yaml"), "token-auth-file")
		two.StartServer()
		secretActs(h, "later.csv")
		h.Equal("the first profile's secret is left", h.exists(configDir+"first.csv"), false)
	})
	one.step("one line makes the running cluster pass the audit", func(h host) {
		h.configure("  profile: cis\n")
		h.reload()
		h.checkCIS(hosts)
	})
	one.step("going back takes the profile's traces away, and finds the same secret", func(h host) {
		before := tokens["first.csv"]
		h.configure("  profile: first\n")
		h.reload()
		secretActs(h, "first.csv")
		h.Equal("the secret", tokens["first.csv"], before)
		h.Equal("policies", h.Kubectl("get", "networkpolicies", "-A", "-o", "name"), "")
		h.Eventually("default accounts", func() error {
			mounts := h.Kubectl("get", "serviceaccounts", "-A", "-o", "jsonpath={.items[*].automountServiceAccountToken}")
			return expect(mounts == "", "some have %s", mounts)
		})
		h.Equal("etcd's owner", h.Run("stat", "-c", "%u", "/var/lib/keelson/etcd/member/snap/db"), "0\n")
		h.Prints("serving on", "keelson", "kubectl", "logs", "deployment/demo")
	})
	one.step("a later build rotates the secret, and then the old one can be deleted", func(h host) {
		const kept = "/var/lib/keelson/secrets/shared/first.csv"
		h.Contains(h.Fails(1, "keelson", "secrets", "delete", "--yes", "first.csv"), "the profile first has the secret")
		h.Must(h.Put("/var/next", h.Read(".build/acme-next"), 0o755))
		h.Run("keelson", "upgrade", "--cluster", "/var/next")
		secretActs(h, "first-2.csv")
		two := hosts[1].in(h.T)
		h.Equal("the old secret is kept", h.exists(kept) && two.exists(kept), true)

		two.end("TERM", two.Status().PID)
		h.Run("keelson", "secrets", "delete", "first.csv", "--yes")
		two.StartServer()
		for _, server := range []host{h, two} {
			server.Eventually("the copy to go", func() error { return expect(!server.exists(kept), "it is there") })
			server.AwaitHealthy()
		}
		h.Lacks(h.Run("keelson", "secrets", "status"), "first.csv")
	})
}

func TestExtendedDefaultsOfADistribution(t *testing.T) {
	extended(t)
	hosts := acmeHosts(t, 2)
	server := hosts[0]
	form(hosts, 1)
	podsOfEachNode := func(h host, want string) { h.shows(want, "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}") }

	server.step("a cluster without a config has the distribution's profile", func(h host) {
		podsOfEachNode(h, "40 40")
		for _, node := range hosts {
			node = node.in(h.T)
			node.Contains(node.Run("keelson", "status"), "profile basic")
			node.Equal("the profile's file", node.file(configDir+"note.txt"), "kept in /var/lib/keelson/config")
			node.Equal("orphaned keys", strings.Join(node.problems("orphaned"), ""), "")
		}
	})
	server.step("an opt-in stack comes and goes with the key enable", func(h host) {
		h.shows("greeting", "configmaps", "-o", "name")
		h.Lacks(h.Kubectl("get", "configmaps", "-o", "name"), "about")
		h.change("  enable: [about]\n")
		h.shows("basic", "configmap", "about", "-o", "jsonpath={.data.profile}")
		h.change("  enable: []\n")
		h.awaitGone("configmap", "about")
	})
	server.step("the config overrides the default, which returns when the key goes", func(h host) {
		h.change("  enable: []\n  profile: default\n")
		podsOfEachNode(h, "110 110")
		h.Equal("the profile's file is on the agent", hosts[1].in(h.T).exists(configDir+"note.txt"), false)
		h.change("  enable: []\n")
		podsOfEachNode(h, "40 40")
	})
	server.step("a component initializes only its own packages", func(h host) {
		h.Sh(`ln -s "$(command -v keelson)" /var/kube-proxy`)
		initialized := func(program string) int {
			return strings.Count(h.Exec(nil, "env", "GODEBUG=inittrace=1", program, "--version").Stderr, "\ninit ")
		}
		if own, all := initialized("/var/kube-proxy"), initialized("keelson"); own == 0 || 3*own > 2*all {
			h.T.Errorf("kube-proxy initializes %d packages, and the whole binary has %d", own, all)
		}
	})
}

func TestExtendedBuildsThatCannotRunANode(t *testing.T) {
	extended(t)
	h := newHost(t)
	h.Must(h.Put("/unstamped", h.Read(".build/acme-unstamped"), 0o755))
	h.Contains(h.Fails(1, "/unstamped", "server"), "lacks its version stamps")
	h.Equal("it has written something", h.exists("/var/lib/keelson/node.json"), false)
	h.Must(h.Put("/other", h.Read(".build/payload/balancer"), 0o755))
	h.Contains(h.Fails(1, "keelson", "bundle", "--binary", "/other", "/out"), "cannot take this payload", "the payload is for v1.")
	h.Must(h.Put("/cut.tar", h.Read(".build/demo.tar")[:100000], 0o644))
	h.Contains(h.Fails(1, "keelson", "bundle", "--image", "/cut.tar", "/out"), "/cut.tar is not a whole")
	h.Contains(h.Fails(1, "keelson", "bundle", "/cut.tar"), "is no earlier build")
	h.Equal("a refused bundle is there", h.exists("/out"), false)

	for config, refusal := range map[string]string{
		"  profile: hardened\n  selinux: false\n":  "requires SELinux, and selinux is false (/etc/keelson/config.yaml:5)",
		"  profile: hardened\n  operator: false\n": "requires the operator, and operator is false (/etc/keelson/config.yaml:5)",
	} {
		h.configure(config)
		h.Contains(h.Fails(2, "keelson", "server"), refusal)
	}
	if !h.exists("/sys/fs/selinux/enforce") {
		h.configure("  profile: hardened\n")
		h.Contains(h.Fails(1, "keelson", "server"), "the host has no policy loaded")
	}
	h.Contains(h.file("/proc/1/mounts"), "/proc/sys/vm proc ro,") // a profile's sysctls do not reach the machine
	h.Sh("echo 1 >/stuck; mount --bind -o ro /stuck /proc/sys/vm/panic_on_oom")
	h.configure("  profile: cis\n")
	h.Contains(h.Fails(1, "keelson", "server"), "the profile needs the sysctl vm.panic_on_oom=0")
}
