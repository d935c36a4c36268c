package e2e

import (
	"os"
	"strings"
	"testing"
	"time"
)

// releasedHosts boots hosts that have the last release installed, and this build as /var/next.
func releasedHosts(t *testing.T, count int) []host {
	t.Helper()
	if os.Getenv("RELEASED") == "" {
		t.Skip("SKIPPED: `make test-released` runs this")
	}
	hosts := newHostsOf(t, ".build/released/bin/keelson", count)
	dumpOthers(hosts)
	for i := range hosts {
		hosts[i].Patience = 15 * time.Minute
	}
	hosts[0].Must(hosts[0].Put("/var/next", hosts[0].Read("bin/keelson"), 0o755))
	return hosts
}

// furnish gives a cluster one of each thing that users store, and returns a check that all are as they were.
func furnish(h host) (unchanged func(host)) {
	h.change("  disable: [metrics-server]\n  stacks: {coredns: {values: {replicas: 2}}}\n" + h.putChart("shop"))
	h.write(manifestsDir+"app.yaml", configMap("app", "x"))
	h.makeSecrets(3)
	h.mark("first")
	h.Token("agent", "--description", "of the release")
	same := h.watch("configmap/app", "configmap/shop", "configmap/mark-first")
	return func(h host) {
		h.T.Helper()
		same(h)
		h.readsSecrets(3)
		h.Contains(h.Run("keelson", "token", "list"), "of the release")
		h.Prints("metrics-server disabled", "sh", "-c", "keelson stack list | tr -s ' '")
		h.Equal("CoreDNS's replicas", h.Kubectl("-n", "kube-system", "get", "deployment", "coredns", "-o", "jsonpath={.spec.replicas}"), "2")
	}
}

func TestReleasedClusterUpgrades(t *testing.T) {
	all := releasedHosts(t, 6)
	h, nodes, visitor := all[0], all[:4], all[4]
	form(nodes, 3)
	replicated(h, nodes)
	unchanged, intact := furnish(h), h.database()
	awaitHealthy(nodes...)
	old, next, token := h.committed(), h.buildOf("/var/next"), h.Token("agent")
	h.Equal("the builds differ", old != next, true)

	h.step("every node moves, with its data, and no request fails", func(h host) {
		nodes := h.within(nodes)
		direct := directClients(nodes[3], nodes[:3])
		before, stop, traffic := workloads(nodes...), visit(visitor.in(h.T), nodes), startTraffic(h, append(direct, nodes[3].adminAPI(h, localBalancer))...)
		h.Contains(h.Run("keelson", "upgrade", "--cluster", "/var/next"), "4 of 4 nodes run")
		awaitHealthy(nodes...)
		time.Sleep(pastTheGrace)
		stop()
		h.T.Logf("the longest that a client of the balancer went without a write: %s", traffic.longestGap(3, traffic.began))
		traffic.check(h, direct...)
		h.Equal("the workloads", workloads(nodes...), before)
		for _, node := range nodes {
			node.runsFrom(next, "containerd", "kubelet")
			for _, problem := range node.Status().Problems {
				h.Must(expect(problem.Code == "cgroup-v1" || strings.Contains(problem.Message, "resolv.conf"), "%s has %+v", node.Name, problem))
			}
		}
		unchanged(h)
		intact(h)
	})
	h.step("its token admits a node, and its manifest can be deleted", func(h host) {
		joiner := all[5].in(h.T)
		joiner.Join("agent", h.Node, token)
		joiner.AwaitHealthy()
		h.write(manifestsDir+"app.yaml", configMap("other", "x")+configMap("app", "x"))
		h.saysWord("other", "x")
		h.write(manifestsDir+"app.yaml", configMap("app", "x"))
		h.awaitGone("configmap", "other")
	})
	h.step("a server goes back to the release, and on again", func(h host) {
		h.Run("keelson", "rollback")
		h.runsFrom(old, "etcd", "kubelet")
		unchanged(h)
		h.Run("keelson", "upgrade", "/var/next")
		h.runsFrom(next, "etcd", "kubelet")
	})
	h.step("the snapshot that the release saved before the upgrade is restored", func(h host) {
		saved := h.snapshots("/", "upgrade")
		h.mark("since")
		h.Run("keelson", "snapshot", "restore", saved[len(saved)-1].Location, "--yes")
		for _, server := range h.within(nodes[:3]) {
			server.awaitVoters(3)
			server.AwaitHealthy()
			server.hasMarks("first")
		}
		unchanged(h)
		intact(h)
	})
}

func TestReleasedSnapshotRestoresOnABlankHost(t *testing.T) {
	hosts := releasedHosts(t, 2)
	h, blank := hosts[0], hosts[1]
	h.StartServer()
	h.AwaitHealthy()
	unchanged := furnish(h)
	// So that it has an epoch of the release's kind.
	h.Sh(`keelson snapshot restore "$(keelson snapshot save)" --yes; keelson snapshot save --file /var/saved; cp ` + dataDir + "/recovery-key /var/key")
	h.copyTo(blank, "/var/saved", "/var/key")
	h.Must(blank.Put("/var/next", h.Read("bin/keelson"), 0o755))
	blank.install("/var/next")
	blank.Sh("keelson snapshot restore /var/saved --recovery-key-file /var/key")
	blank.restart("server")
	blank.AwaitHealthy()
	blank.runsFrom(h.buildOf("/var/next"), "etcd")
	time.Sleep(pastTheGrace)
	unchanged(blank)
	blank.says("a cluster of its own", "charts/shop is orphaned")
	// The release obeys any higher epoch that it hears of.
	h.mark("since")
	h.Equal("data that the original has set aside", h.Sh("ls -d "+dataDir+"/etcd/set-aside-* | wc -l"), "1\n")
}
