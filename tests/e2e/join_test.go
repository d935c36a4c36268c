package e2e

import (
	"regexp"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestJoining(t *testing.T) {
	t.Parallel()
	hosts := newHosts(t, 4)
	dumpOthers(hosts)
	h := hosts[0]
	const chosen, chosenForAgents = "0123456789012345e7", "only-for-agents-please"

	h.step("an agent with a chosen token waits for a cluster that does not exist yet, and takes no proxy", func(h host) {
		agent := hosts[1].in(h.T)
		asked := serveProxy(hosts[3].in(h.T))
		agent.write("/etc/keelson/token", "\ufeff"+chosenForAgents+"\r\n")
		agent.configure("  server: " + h.Node.Address + "\n  tokenFile: /etc/keelson/token\n  nodeLabels: {rack: a}\n")
		proxy := "http://" + hosts[3].Node.Address + ":3128"
		_, err := agent.Start(rig.ServerLog, "env", "HTTPS_PROXY="+proxy, "HTTP_PROXY="+proxy, "keelson", "agent")
		h.Must(err)
		agent.Prints("connection refused", "sh", "-c", "keelson status; true")
		agent.wroteNothing()

		h.configure("  token: " + chosen + "\n  agentToken: " + chosenForAgents + "\n  clusterDomain: corp.test\n  podCIDR: 172.29.0.0/20\n")
		h.StartServer()
		awaitHealthy(h, agent)
		h.Contains(h.Kubectl("get", "node", agent.Name, "-o", "jsonpath={.spec.podCIDR} {.metadata.labels.rack}"), "172.29.", "/24 a")
		agent.Contains(agent.Run("keelson", "plan"), "clusterDomain: corp.test")
		h.Equal("requests to the proxy", len(asked()), 0)
		h.Lacks(h.Sh("keelson config show; keelson plan; keelson token list; keelson etcdctl get --prefix /keelson/; cat /var/log/keelson/*.log"), chosen, chosenForAgents)
	})
	h.step("each wrong token has its own message, and nothing is written", func(h host) {
		blank, stranger := hosts[2].in(h.T), hosts[3].in(h.T)
		stranger.StartServer()
		good, expired, revoked := h.Token("agent"), h.Token("agent", "--ttl", "1ms"), h.Token("agent", "--description", "leaked")
		rotated := strings.TrimSpace(h.Run("keelson", "token", "rotate", strings.Split(revoked, ".")[2]))
		h.Equal("a token is safe unquoted", regexp.MustCompile(`^[a-z][a-z0-9.]+$`).MatchString(rotated), true)
		h.Equal("the list", regexp.MustCompile(`(?s)any +valid +never.*agent +expired.*agent +revoked +\S+ +leaked\n\w+ +agent +valid +\S+ +leaked`).MatchString(h.Run("keelson", "token", "list")), true)
		stranger.AwaitHealthy()

		h.Contains(blank.refusedJoin(2, "agent", h, good[:len(good)-20]), "is cut short")
		h.Contains(blank.refusedJoin(1, "agent", h, expired), "the token expired at")
		h.Contains(blank.refusedJoin(1, "server", h, good), "the token is for an agent, and this node is joining as a server")
		h.Contains(blank.refusedJoin(1, "agent", h, h.Token("server")), "the token is for a server")
		h.Contains(blank.refusedJoin(1, "server", h, chosenForAgents), "the token is for an agent")
		h.Contains(blank.refusedJoin(1, "agent", h, stranger.Token("agent")), "the token is for another cluster")
		h.Contains(blank.refusedJoin(1, "agent", h, revoked), "the token was revoked")
		h.Contains(blank.refusedJoin(1, "agent", stranger, chosen), "does not know this token")
		h.Run("keelson", "token", "revoke", rotated)
		h.Contains(blank.refusedJoin(1, "agent", h, rotated), "the token was revoked")
		h.Contains(blank.Fails(2, "keelson", "server", "--token", good), "no server is named")
		h.Contains(blank.refusedJoin(2, "server", h, chosen, "--pod-cidr", "10.50.0.0/16", "--disable", "coredns"),
			"podCIDR is 10.50.0.0/16 here (--pod-cidr), and 172.29.0.0/20 in the cluster", "disable is coredns here (--disable), and not set in the cluster")
		blank.wroteNothing()

		stranger.end("TERM", stranger.Status().PID)
		h.Contains(stranger.refusedJoin(2, "server", h, h.Token("server")), "another cluster than the one that this host is in")
		stranger.Run("keelson", "reset", "--yes")
	})
	h.step("a second live host with a node's name is refused, and starts no cluster", func(h host) {
		twin := hosts[3].in(h.T)
		h.Contains(twin.refusedJoin(1, "agent", h, chosen, "--node-name", "host2"), "the cluster has an agent named host2, at 10.99.0.12", "keelson node remove host2")
		h.Contains(twin.refusedJoin(1, "agent", h, chosen, "--node-name", "kubernetes"), "could pose as")
		h.Contains(twin.Fails(2, "keelson", "server"), "will not start one of its own")
		h.Equal("nodes", h.Kubectl("get", "nodes", "-o", "name"), "node/host1\nnode/host2\n")
	})
	h.step("a blank host joins by the printed line, unless the pin or the file is wrong", func(h host) {
		blank := hosts[2].in(h.T)
		blank.Sh("umount /usr/local/bin/keelson; rm /usr/local/bin/keelson")
		line := h.Token("agent", "--print-install")
		nothingInstalled := func() { h.Equal("what is installed", blank.Sh("ls -A /usr/local/bin /etc | grep keelson || true"), "") }

		pin := regexp.MustCompile(`sha256//[^']+`).FindString(line)
		const wrongPin = "sha256//AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
		h.Contains(blank.Fails(1, "sh", "-c", strings.ReplaceAll(line, pin, wrongPin)), "does not match pinned public key")
		h.Contains(blank.Fails(1, "sh", "-c", strings.Replace(line, "--pin '"+pin, "--pin '"+wrongPin, 1)), "does not match pinned public key")
		nothingInstalled()

		h.Sh(`cd /var/lib/keelson/versions/*/; mv keelson whole; cp whole keelson; printf x | dd of=keelson bs=1 seek=5000000 conv=notrunc 2>/dev/null`)
		h.Contains(blank.Fails(1, "sh", "-c", line), "checksum")
		h.Sh(`cd /var/lib/keelson/versions/*/; mv whole keelson`)
		nothingInstalled()

		h.Contains(blank.Fails(1, "sh", "-c", h.Token("agent", "--print-install", "--ttl", "1ms")), "the token expired")
		blank.Sh(line)
		h.Equal("healthy when the line ends", blank.Status().Healthy, true)
		h.Equal("its build", blank.buildOf("keelson"), h.buildOf("keelson"))
		h.Contains(h.Run("keelson", "node", "list"), "host3  agent   Ready")
		blank.Lacks(blank.Sh("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /var/log/keelson*.log 2>/dev/null || true"), "keelson1.agent")
	})
	h.step("an agent that has lost its certificates and its address needs no token", func(h host) {
		agent := hosts[1].in(h.T)
		agent.powerCycle()
		agent.Sh("rm -r /etc/keelson /etc/kubernetes; ip addr flush dev eth0; ip addr add 10.99.0.202/24 dev eth0")
		agent.restart("agent")
		agent.AwaitHealthy()
		h.Contains(h.Run("keelson", "node", "list"), "10.99.0.202")
		spreadDemo(h, agent, hosts[2].in(h.T))
		h.checkPodsReach(hosts[2], agent)
	})
}
