package e2e

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/tests/internal/rig"
)

// Not parallel: five nodes are enough for a small machine.
func TestManyNodes(t *testing.T) {
	hosts := newCluster(t, 3, 2, 0)
	h := hosts[0]
	h.awaitVoters(3)
	spreadDemo(h, hosts...)

	h.step("node list and status show the members", func(h host) {
		list := h.Run("keelson", "node", "list")
		h.Equal("servers", len(regexp.MustCompile(`(?m)^host[123] +server +Ready +10\.99\.0\.1[123] +v0\.\S+ +v1\.\S+ +(leader|voter)$`).FindAllString(list, -1)), 3)
		h.Equal("agents", len(regexp.MustCompile(`(?m)^host[45] +agent +Ready +10\.99\.0\.1[45] +v0\.\S+ +v1\.\S+$`).FindAllString(list, -1)), 2)
		h.Contains(h.Run("keelson", "status"), "Healthy voters: 3 of 3. Failures tolerated: 1.")
		h.Prints("2", "keelson", "kubectl", "-n", "kube-system", "get", "deployment", "coredns", "-o", "jsonpath={.status.readyReplicas}")
		for _, node := range h.within(hosts) {
			node.Contains(node.Run("keelson", "plan", "--diff"), "match the plan")
		}
	})
	h.step("pods reach each other and Services, and logs and exec work on every node", func(h host) {
		all := h.within(hosts)
		for i, from := range all {
			// Through each server's API in turn.
			server, next := all[i%3], all[(i+1)%len(all)]
			server.Contains(server.Kubectl("logs", "on-"+from.Name), "serving on :8080")
			server.checkPodsReach(from, next)
			server.checkPodsReach(from, all[(i+2)%len(all)])
			from.InstallDemo()
			port := h.Kubectl("get", "service", "on-"+all[(i+3)%len(all)].Name, "-o", "jsonpath={.spec.ports[0].nodePort}")
			from.Prints("Hello from on-"+all[(i+3)%len(all)].Name, rig.Demo, "get", httpURL(next.Node.Address, port))
		}
	})
	h.step("a default-deny policy blocks, and a rule opens", func(h host) { h.checkPolicy(hosts[3], hosts[1], hosts[4]) })
	h.step("killing an agent's supervisor disturbs no pod and no API call", func(h host) {
		agent := hosts[3].in(h.T)
		before, stop := agent.Identities(), hammer(agent, localBalancer, "kubelet.conf", "/api/v1/nodes/host4")
		agent.end("KILL", agent.Status().PID)
		h.checkPodsReach(hosts[4], agent)
		agent.Contains(agent.Fails(1, "keelson", "status"), "start it with `keelson agent`")
		agent.Contains(agent.Fails(2, "keelson", "server"), "this host is an agent")
		agent.restart("agent")
		agent.AwaitHealthy()
		stop()
		agent.Restarted(before)
	})
	h.step("an agent gets nothing but its own", func(h host) { checkAgentLimits(h, hosts[3].in(h.T)) })
	h.step("a removed agent is locked out, and its successor is not", func(h host) { checkRemoval(h.within(hosts[:3]), hosts[4].in(h.T)) })
	h.step("a cluster-wide setting is changed on one server", func(h host) {
		server, agent := hosts[1].in(h.T), hosts[3].in(h.T)
		policyRules := []string{"nft", "list", "table", "inet", "keelson-policy"}
		h.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: unused}, spec: {podSelector: {matchLabels: {app: none}}}}`)
		agent.Prints("to-node", policyRules...)
		server.configure("  disable: [network-policy]\n")
		server.reload()
		for _, node := range []host{server, h, agent} {
			node.Eventually("enforcement to end on "+node.Name, func() error {
				rules := node.Run(policyRules...)
				return expect(strings.Contains(rules, "arriving") && !strings.Contains(rules, "to-node"), "it has more or less than the perimeter:\n%s", rules)
			})
		}
		server.configure("  maxGracePeriod: 1m\n")
		server.reload()
		agent.Prints("to-node", policyRules...)
		h.Kubectl("delete", "networkpolicy", "unused")
		awaitHealthy(h.within(hosts)...)
	})
	h.step("the leader loses power, and no write is lost", func(h host) {
		all := h.within(hosts)
		agent, leader := all[3], leaderOf(all[:3])
		survivors := slices.DeleteFunc(slices.Clone(all[:3]), func(s host) bool { return s.Name == leader.Name })
		direct := directClients(agent, all[:3])
		traffic := startTraffic(h, append([]kubernetes.Interface{agent.adminAPI(h, localBalancer)}, direct...)...)
		traffic.awaitWrites(h, 0, 1, 2, 3)
		h.Must(leader.Do("cut"))
		traffic.awaitWrites(h, 0)
		survivors[0].Prints("Healthy voters: 2 of 3. Failures tolerated: 0.", "sh", "-c", "keelson status; true")
		survivors[0].Contains(survivors[0].Fails(1, "keelson", "node", "remove", survivors[1].Name, "--yes"), "would cost the quorum", leader.Name)
		h.Must(h.box.Up())
		leader.restart("server")
		traffic.awaitWrites(h, 0, 1, 2, 3)
		traffic.check(h, direct...)
	})
}

func leaderOf(servers []host) (leader host) {
	h := servers[0]
	h.Eventually("a leader", func() error {
		for _, member := range h.Status().Etcd.Members {
			if i := slices.IndexFunc(servers, func(s host) bool { return s.Name == member.Name }); i >= 0 && member.Role == "leader" {
				leader = servers[i]
				return nil
			}
		}
		return errors.New("there is none")
	})
	return leader
}

// directClients sit on one host, and each call one server.
func directClients(on host, servers []host) (clients []kubernetes.Interface) {
	for _, server := range servers {
		clients = append(clients, on.adminAPI(server, server.Node.Address+":6443"))
	}
	return clients
}
