package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"aead.dev/minisign"
)

// replicated is a Service with a pod on each of so many nodes.
func replicated(h host, hosts []host) {
	for _, node := range hosts {
		node.ImportDemo()
	}
	h.apply(fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: %d, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}],
  containers: [{name: demo, image: "localhost/demo:1", readinessProbe: {httpGet: {port: 8080}, periodSeconds: 5, timeoutSeconds: 10}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30090}]}}`, len(hosts)))
	h.Kubectl("rollout", "status", "deployment/web", "--timeout", h.Patience.String())
}

func visit(from host, hosts []host) (stop func()) {
	var addresses []string
	for _, h := range hosts {
		addresses = append(addresses, h.Node.Address)
	}
	return from.Visit(from.SandboxHost, addresses...)
}

func TestDayTwoClusterUpgrade(t *testing.T) {
	dayTwo(t)
	all := newCluster(t, 3, 2, 1)
	for i := range all {
		all[i].Patience = 15 * time.Minute
	}
	h, hosts := all[0], all[:5]
	replicated(h, hosts)

	h.step("every node moves, no request fails and no container restarts", func(h host) {
		nodes, next := h.within(hosts), repack(h, "/var/next")
		dns := h.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns", "-o", "name")
		before, stop := workloads(nodes...), visit(all[5].in(h.T), nodes)
		result := h.Exec(nil, "keelson", "upgrade", "--cluster", "/var/next", "--batch", "2")
		h.Must(expect(result.Code == 0, "%s", result.Stderr))
		h.Contains(result.Stdout, "5 of 5 nodes run")
		// One server is done before the next begins, and the agents come last.
		h.Equal("the order", regexp.MustCompile(`(?s)host1: Upgraded.*host2: Upgrading.*host2: Upgraded.*host3: Upgrading.*host3: Upgraded.*host4: Upgrading`).MatchString(result.Stderr), true)
		h.shows("Done 5", "upgrades.keelson.dev", "cluster", "-o", "jsonpath={.status.phase} {.status.upgraded}")
		h.Eventually("CoreDNS to be rolled", func() error {
			return expect(!strings.Contains(h.Kubectl("-n", "kube-system", "get", "pods", "-o", "name"), strings.Fields(dns)[0]), "an old pod is there")
		})
		awaitHealthy(nodes...)
		stop()
		h.Equal("the workloads", workloads(nodes...), before)
		for _, node := range nodes {
			node.runsFrom(next, "containerd", "kubelet", "kube-proxy")
		}
	})
}

func TestDayTwoClusterUpgradeHalts(t *testing.T) {
	dayTwo(t)
	hosts := newCluster(t, 1, 2, 0)
	h := hosts[0]
	h.Patience = 10 * time.Minute
	replicated(h, hosts)
	first, next := h.committed(), repack(h, "/var/next")
	cordoned := func(h host) string {
		return h.Kubectl("get", "nodes", "-o", "jsonpath={.items[?(@.spec.unschedulable)].metadata.name}")
	}

	h.step("a disruption budget holds the drain, and an abort uncordons", func(h host) {
		h.Kubectl("create", "poddisruptionbudget", "web", "--selector", "app=web", "--min-available", "3")
		before := workloads(h)
		h.Contains(h.Fails(1, "keelson", "upgrade", "--cluster", "/var/next", "--drain", "--drain-timeout", "20s"), "has halted", "default/web-", "disruption budget")
		h.Equal("the workloads", workloads(h), before)
		h.Equal("cordoned", cordoned(h), "host1")
		h.Run("keelson", "upgrade", "abort")
		h.Equal("cordoned", cordoned(h), "")
		h.Kubectl("patch", "poddisruptionbudget", "web", "-p", `{"spec":{"minAvailable":2}}`)
	})
	h.step("it halts at the node that fails, and resumes there", func(h host) {
		failing, last := hosts[1].in(h.T), hosts[2].in(h.T)
		public, _, err := minisign.GenerateKey(nil)
		h.Must(err)
		failing.change("  upgrades: {publicKey: " + public.String() + "}\n")
		h.Contains(h.Fails(1, "keelson", "upgrade", "--cluster", "/var/next", "--drain"), "host2 has failed: it has no signature")
		h.Equal("the builds", h.committed()+failing.committed()+last.committed(), next+first+first)
		h.shows("Halted", "upgrades", "cluster")
		h.Prints("has halted", "keelson", "status")
		failing.change("")
		h.Contains(h.Run("keelson", "upgrade", "resume"), "3 of 3 nodes run")
		h.Equal("cordoned", cordoned(h), "")
		h.Lacks(h.Kubectl("get", "pods", "-o", "wide"), "host3") // the last to be drained
	})
}

func TestDayTwoMinorUpgrade(t *testing.T) {
	dayTwo(t)
	hosts := newHostsOf(t, ".build/earlier/bin/keelson", 3)
	for i := range hosts {
		hosts[i].Patience = 10 * time.Minute
	}
	h, agent := hosts[0], hosts[1]
	form(hosts[:2], 1)
	replicated(h, hosts[:2])
	for _, node := range hosts[:2] {
		node.Must(node.Put("/var/next", node.Read("bin/keelson"), 0o755))
	}
	old, next, before := h.committed(), h.buildOf("/var/next"), workloads(h, agent)
	var was, will struct{ Kubernetes, Etcd string }
	h.Must(json.Unmarshal([]byte(h.Run("keelson", "version", "-o", "json")), &was))
	h.Must(json.Unmarshal([]byte(h.Run("/var/next", "version", "-o", "json")), &will))
	t.Logf("from %+v to %+v", was, will)
	minor := strings.Split(was.Kubernetes, ".")[1]
	stop := visit(hosts[2], hosts[:2])
	held := []string{"etcd", "containerd", "kubelet", "kube-proxy"}
	plane := []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
	h.mark("before")

	h.step("only the control plane moves, and emulates the old version", func(h host) {
		ids := h.Identities()
		h.Contains(h.Run("keelson", "upgrade", "/var/next"), "keelson upgrade commit")
		h.Restarted(ids, plane...)
		h.runsFrom(next, plane...)
		h.runsFrom(old, held...)
		h.Contains(h.Kubectl("get", "--raw", "/version"), `"gitVersion": "`+will.Kubernetes, `"emulationMinor": "`+minor+`"`)
		h.mark("emulating")
		h.Contains(agent.in(h.T).Fails(1, "keelson", "upgrade", "/var/next"), "would be ahead of a server's API")
	})
	h.step("a rollback keeps the write", func(h host) {
		h.Run("keelson", "rollback")
		h.runsFrom(old, append(plane, held...)...)
		h.Contains(h.Kubectl("version"), "Server Version: "+was.Kubernetes)
		h.hasMarks("before", "emulating")
	})
	h.step("the cluster upgrades again, and waits for the commit", func(h host) {
		h.Contains(h.Run("keelson", "upgrade", "--cluster", "/var/next"), "keelson upgrade commit")
		h.Equal("the agent's build", agent.committed(), old)
		h.Contains(h.Run("keelson", "upgrade", "status"), will.Kubernetes+" as "+was.Kubernetes, "AwaitingCommit")
		h.Contains(h.Run("keelson", "upgrade", "commit"), "2 of 2 nodes run")
		h.runsFrom(next, append(plane, held...)...)
		agent.in(h.T).runsFrom(next, held[1:]...)
		h.Lacks(h.Kubectl("get", "nodes")+h.file("/etc/kubernetes/manifests/kube-apiserver.yaml"), was.Kubernetes, "emulated-version")
		h.Prints(`"storageVersion":"`+strings.Join(strings.Split(will.Etcd[1:], ".")[:2], "."), "keelson", "etcdctl", "endpoint", "status", "-w", "json")
		h.hasMarks("before", "emulating")
	})
	stop()
	h.Equal("the workloads", workloads(h, agent), before)
	h.step("there is then no way back", func(h host) {
		h.Contains(h.Fails(1, "keelson", "rollback"), "no build to go back to")
		h.Contains(h.Fails(1, "keelson", "upgrade", "/usr/local/bin/keelson"), "is a downgrade")
		// Nor by starting the old file, even once nothing remembers it.
		h.end("TERM", h.Status().PID)
		h.Run("rm", "/var/lib/keelson/versions/passed-over")
		h.restart("server")
		h.AwaitHealthy()
		h.Contains(strings.Join(h.problems("build-rejected"), ""), "is a downgrade")
		h.runsFrom(next, held...)
	})
}

func TestDayTwoCommitOnTrial(t *testing.T) {
	dayTwo(t)
	h := newHostsOf(t, ".build/earlier/bin/keelson", 1)[0]
	h.Patience *= 3
	const spec = "  apiServer: {extraEnv: {FAULTY: 'no'}}\n"
	h.configure(spec + "  kubelet: {extraEnv: {FAULTY: 'yes'}}\n")
	h.StartServer()
	h.AwaitHealthy()
	intact, old := h.database(), h.committed()
	repackFrom(h, ".build/faulty", "/var/faulty")
	h.Contains(h.Run("keelson", "upgrade", "/var/faulty"), "keelson upgrade commit")
	uncommitted := func(h host) {
		h.AwaitHealthy()
		h.runsFrom(old, "etcd", "kubelet")
		intact(h)
	}

	h.step("it does not go on without its snapshot", func(h host) {
		h.Sh("mount --bind -o ro " + dataDir + "/snapshots " + dataDir + "/snapshots")
		h.Contains(h.Fails(1, "keelson", "upgrade", "commit", "--yes"), "Nothing was changed", "--no-snapshot")
		h.Run("umount", dataDir+"/snapshots")
		uncommitted(h)
	})
	h.step("a kubelet that keeps exiting takes it back", func(h host) {
		h.Contains(h.Fails(1, "keelson", "upgrade", "commit", "--yes"), "the commit was taken back", "kubelet keeps exiting")
		uncommitted(h)
	})
	h.step("once the cause is gone it works", func(h host) {
		h.change(spec)
		h.Run("keelson", "upgrade", "commit", "--yes")
		h.runsFrom(h.committed(), "etcd", "kubelet")
		h.awaitNo("commit-taken-back")
		intact(h)
	})
}
