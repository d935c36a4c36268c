package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// stoppable is a pod's spec. It writes to the host's /var/ends/log at its hook, at SIGTERM, and when it has then taken so many seconds.
func stoppable(name, node string, seconds int) string {
	return fmt.Sprintf(`{nodeSelector: {kubernetes.io/hostname: %s}, terminationGracePeriodSeconds: 120,
  volumes: [{name: ends, hostPath: {path: /var/ends, type: DirectoryOrCreate}}],
  containers: [{name: app, image: "%s", volumeMounts: [{name: ends, mountPath: /ends}],
    command: [sh, -c, "trap 'echo %[3]s-term >>/ends/log; sleep %d; echo %[3]s-done >>/ends/log; exit' TERM; sleep 1d & wait"],
    lifecycle: {preStop: {exec: {command: [sh, -c, "echo %[3]s-hook >>/ends/log"]}}}}]}`, node, shellImage, name, seconds)
}

func TestAccidentsInStops(t *testing.T) {
	accident(t)
	hosts := newCluster(t, 1, 1, 0)
	h, agent := hosts[0], hosts[1]
	h.importShell()
	agent.importShell()
	replicated(h, hosts)
	h.apply(`---
{apiVersion: v1, kind: Pod, metadata: {name: db, labels: {slow: "yes"}}, spec: ` + stoppable("db", agent.Name, 40) + `}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemon}, spec: {selector: {matchLabels: {slow: "yes", app: daemon}},
  template: {metadata: {labels: {slow: "yes", app: daemon}}, spec: ` + stoppable("daemon", agent.Name, 0) + `}}}`)
	running := func(h host) {
		agent := agent.in(h.T)
		agent.AwaitHealthy()
		for _, pod := range []string{"db", "daemonset/daemon"} {
			h.Prints("", "keelson", "kubectl", "exec", pod, "--", "date")
		}
		h.shows("2/2", "deployment", "web")
		agent.Sh("rm -f /var/ends/log")
	}
	ends := func() string { return strings.Join(strings.Fields(agent.file("/var/ends/log")), " ") }
	running(h)

	h.try("pods leave their Services, run their hooks and get their time, and DaemonSets end last", func(h host) {
		agent := agent.in(h.T)
		stop := visit(h, hosts[:1])
		agent.Run("keelson", "stop")
		stop()
		h.Equal("the order", ends(), "db-hook db-term db-done daemon-hook daemon-term daemon-done")
		h.Equal("mounts", agent.Sh("grep -E 'kubelet/|containerd|netns' /proc/mounts || :"), "")
		h.Equal("cordoned", h.Kubectl("get", "node", agent.Name, "-o", "jsonpath={.spec.unschedulable}"), "")
		h.Kubectl("get", "pod", "db")
	})
	agent.restart("agent")
	running(h)
	h.try("the config bounds that time", func(h host) {
		agent := agent.in(h.T)
		agent.change("  maxGracePeriod: 5s\n")
		agent.Run("keelson", "stop")
		agent.restart("agent")
		h.Equal("the order", ends(), "db-hook db-term daemon-hook daemon-term daemon-done")
	})
	running(h)
	h.try("an agent drains itself, and takes pods again after its start", func(h host) {
		agent := agent.in(h.T)
		result := agent.Exec(nil, "keelson", "stop", "--drain")
		h.Must(expect(result.Code == 0, "%s", result.Stderr))
		h.Contains(result.Stderr, "default/db stays", "is being evicted")
		h.shows("2/2", "deployment", "web")
		h.Lacks(h.Kubectl("get", "pods", "-l", "app=web", "-o", "wide"), agent.Name)
		h.Contains(h.Kubectl("get", "node", agent.Name), "SchedulingDisabled")
		agent.restart("agent")
		agent.AwaitHealthy()
		h.shows("<>", "node", agent.Name, "-o", "jsonpath=<{.spec.unschedulable}>")
	})
	h.try("a node is not removed with its volumes unasked", func(h host) {
		h.apply(claim("local", "ReadWriteOnce") + strings.Replace(keeper("local"), "spec: {", "spec: {nodeSelector: {kubernetes.io/hostname: "+agent.Name+"}, ", 1))
		h.shows("Bound", "pvc", "local")
		h.Contains(h.Fails(1, "keelson", "node", "remove", agent.Name, "--yes"), "default/local", "--force")
		h.Lacks(h.Kubectl("get", "node", agent.Name), "SchedulingDisabled")
	})
	h.try("the control plane outlasts the pods of a server", func(h host) {
		h.apply(`{apiVersion: v1, kind: Pod, metadata: {name: last}, spec: ` + stoppable("last", h.Name, 45) + `}`)
		h.Prints("", "keelson", "kubectl", "exec", "last", "--", "date")
		stop, err := h.Start("/var/log/stop.log", "keelson", "stop")
		h.Must(err)
		h.Prints("last-term", "cat", "/var/ends/log")
		time.Sleep(35 * time.Second)
		h.Run("keelson", "kubectl", "get", "--raw", "/readyz")
		h.Eventually("the stop", func() error { return expect(!h.alive(stop), "it goes on") })
		h.Contains(h.file("/var/ends/log"), "last-done")
	})
}
