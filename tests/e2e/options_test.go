package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// serveProxy tunnels to this host whatever name it is asked for, which no other host can then reach by itself.
func (h host) serveProxy(port, credentials string) {
	var (
		listener net.Listener
		serving  sync.WaitGroup
	)
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", ":"+port); return err }))
	ended := h.T.Context()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, to, _ := net.SplitHostPort(r.Host)
		if r.Header.Get("Proxy-Authorization") != "Basic "+credentials {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far, err := h.Dial(ended, "tcp", "127.0.0.1:"+to)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		var copying sync.WaitGroup
		copying.Go(func() { _, _ = io.Copy(far, near); far.Close() })
		_, _ = io.Copy(near, far)
		near.Close()
		copying.Wait()
	})}
	serving.Go(func() { _ = server.Serve(listener) })
	h.T.Cleanup(func() { server.Close(); serving.Wait() })
}

func TestExtendedOptions(t *testing.T) {
	extended(t)
	hosts := newHosts(t, 3)
	h, agent, site := hosts[0], hosts[1], hosts[2]
	agent.DumpOnFailure()
	const advertised = "10.99.0.77"
	h.Run("ip", "address", "add", advertised+"/24", "dev", "eth0")
	site.InstallDemo()
	h.write("/etc/audit/policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create], resources: [{resources: [configmaps]}]}]\n")
	h.Must(h.Put("/var/lib/keelson/images/demo.tar", h.Read(".build/demo.tar"), 0o644))
	spec := `  nodeIP: ` + h.Node.Address + `
  advertiseAddress: ` + advertised + `
  nodePortRange: 20000-20010
  etcd: {metrics: true, extraEnv: {GOGC: 77}}
  kubeProxy: {extraEnv: {GOGC: 78}}
  apiServer:
    extraArgs: [audit-policy-file=/policy.yaml, audit-log-path=/var/log/audit/api.log]
    extraMounts: ["/etc/audit/policy.yaml:/policy.yaml"]
    extraEnv: {GOGC: 79, WORD: "$(GOGC) $$ a,b"}
  controllerManager:
    resources: {limits: {memory: 700Mi}, requests: {cpu: 123m}}
`
	h.configure(spec + "  workloads: false\n  nodeTaints: [\"CriticalAddonsOnly=a:NoSchedule\"]\n")
	h.StartServer()
	h.AwaitHealthy()

	agent.Must(agent.Put("/var/lib/keelson/images/demo.tar", h.Read(".build/demo.tar"), 0o644))
	agent.Must(agent.Put("/opt/other-runc", []byte("#!/bin/sh\necho \"$@\" >>/var/log/other-runc\nexec /var/lib/keelson/bin/runc \"$@\"\n"), 0o755))
	agent.Must(agent.Put("/opt/containerd-shim-own-v2", h.Read(".build/payload/containerd-shim-runc-v2"), 0o755))
	agent.write("/etc/keelson/registries.yaml", `mirrors: {a.test: {endpoint: ["registry.test:5000"], rewrite: {"^": copy/}}}
configs: {"*": {tls: {insecure_skip_verify: true}}}`)
	agentSpec := `  balancerPort: 7443
  runtimes: {other: /opt/other-runc, own: /opt/containerd-shim-own-v2}
  proxy: {https: "http://me:hush@` + site.Node.Address + `:3128", noProxy: [direct.test]}
  kubelet:
    extraEnv: {GOGC: 80}
    config: {maxPods: 33, systemReserved: {cpu: 150m}, allowedUnsafeSysctls: [kernel.msg*]}
`
	agent.configure(agentSpec + "  nodeTaints: [\"gpu=yes:PreferNoSchedule\"]\n")
	agent.Join("agent", h.Node, h.Token("agent"))
	agent.AwaitHealthy()

	of := func(h host, node host, path string) string {
		return h.Kubectl("get", "node", node.Name, "-o", "jsonpath="+path)
	}
	taints := func(h host, node host) string { return of(h, node, "{range .spec.taints[*]}{.key}={.value} {end}") }
	run := func(h host, name, spec string) {
		h.T.Helper()
		h.Kubectl("run", name, "--image", "localhost/demo:1", "--overrides", `{"spec": {`+spec+`}}`)
		h.Prints("serving on", "keelson", "kubectl", "logs", name)
	}

	h.step("a server without workloads leaves them to the agent", func(h host) {
		h.Equal("the server's taints", taints(h, h), "node-role.kubernetes.io/control-plane= CriticalAddonsOnly=a ")
		h.Equal("the agent's taints", taints(h, agent), "gpu=yes ")
		run(h, "plain", `"tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}], "securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "9000"}]}`)
		h.Equal("its node", h.Kubectl("get", "pod", "plain", "-o", "jsonpath={.spec.nodeName}"), agent.Name)
	})
	h.step("addresses and ports", func(h host) {
		h.Contains(h.Kubectl("get", "endpointslice", "kubernetes"), advertised)
		h.Kubectl("--server", "https://"+advertised+":6443", "get", "nodes")
		h.Contains(h.Fails(1, "keelson", "kubectl", "create", "service", "nodeport", "high", "--tcp", "80", "--node-port", "30080"), "20000-20010")
		h.Kubectl("expose", "pod", "plain", "--type", "NodePort", "--port", "8080")
		port := h.Kubectl("get", "service", "plain", "-o", "jsonpath={.spec.ports[0].nodePort}")
		site.in(h.T).Prints("Hello from plain", rig.Demo, "get", "http://"+agent.Node.Address+":"+port)
		site.in(h.T).Prints("etcd_server_has_leader 1", rig.Demo, "get", "http://"+h.Node.Address+":2381/metrics")
		listening := agent.in(h.T).Run("ss", "-Hltn")
		h.Contains(listening, "127.0.0.1:7443")
		h.Lacks(listening, ":6444")
	})
	h.step("variables, resources and the kubelet's settings", func(h host) {
		h.Contains(h.Kubectl("get", "--raw", "/metrics"), "go_gc_gogc_percent 79")
		h.Contains(h.Kubectl("get", "--raw", "/api/v1/nodes/"+agent.Name+"/proxy/metrics"), "go_gc_gogc_percent 80")
		status := h.Status()
		pid := func(name string) string {
			return strings.TrimSpace(h.Run("keelson", "crictl", "inspect", "-o", "go-template", "--template", "{{.info.pid}}", status.Component(name).Container))
		}
		h.Contains(h.file("/proc/"+pid("kube-apiserver")+"/environ"), "WORD=$(GOGC) $$ a,b\x00")
		h.Contains(h.file(fmt.Sprintf("/proc/%d/environ", status.Component("etcd").PID)), "GOGC=77")
		h.Contains(h.file(fmt.Sprintf("/proc/%d/environ", status.Component("kube-proxy").PID)), "GOGC=78")
		h.Contains(h.Sh("cd /proc/"+pid("kube-controller-manager")+"/root/sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes"), fmt.Sprint(700<<20))
		h.Contains(h.Run("keelson", "crictl", "inspect", status.Component("kube-controller-manager").Container), `"shares": 125`)
		h.Equal("pods", of(h, agent, "{.status.capacity.pods}"), "33")
		h.Contains(of(h, agent, "{.status.allocatable.cpu}"), "850m")
	})
	h.step("runtimes", func(h host) {
		for _, name := range []string{"other", "own"} {
			h.Pipe([]byte("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "+name+"}, handler: "+name+"}"), "keelson", "kubectl", "apply", "-f", "-")
			run(h, name, `"runtimeClassName": "`+name+`"`)
		}
		h.Contains(agent.in(h.T).file("/var/log/other-runc"), " create ")
		h.Contains(agent.in(h.T).Sh("cat /proc/[0-9]*/cmdline 2>/dev/null || true"), "/opt/containerd-shim-own-v2")
	})
	h.step("pulls take the proxy, directly and through the relay", func(h host) {
		agent := agent.in(h.T)
		site.in(h.T).serveProxy("3128", "bWU6aHVzaA==")
		registry := site.in(h.T).serveRegistry("5000", h.selfSigned("registry.test"), nil, open)
		registry.push(h, "copy/app")
		agent.Run("keelson", "crictl", "pull", "a.test/app:1")
		agent.Run("keelson", "crictl", "pull", "proxied.test:5000/copy/app:1")
		agent.Run("keelson", "image", "check", "a.test/app:1")
		h.Contains(agent.Fails(1, "keelson", "crictl", "pull", "direct.test:5000/copy/app:1"), "lookup direct.test")
		h.Lacks(agent.Run("keelson", "plan")+agent.Run("keelson", "config", "show"), "hush")
	})
	h.step("another kubelet and pause image, and an agent's taints", func(h host) {
		agent := agent.in(h.T)
		agent.Sh("mkdir /opt/real; ln -s /usr/local/bin/keelson /opt/real/kubelet")
		agent.Must(agent.Put("/opt/kubelet-next", []byte("#!/bin/sh\nexec /opt/real/kubelet \"$@\" --max-pods=34\n"), 0o755))
		agent.Pipe(dockerArchive(h, "example.test/pause:1", demoVariant(h, "pause")), "keelson", "image", "import", "-")
		agent.change(agentSpec + "    path: /opt/kubelet-next\n  pauseImage: example.test/pause:1\n")
		h.Prints("34", "keelson", "kubectl", "get", "node", agent.Name, "-o", "jsonpath={.status.capacity.pods}")
		h.Kubectl("run", "paused", "--image", "localhost/demo:1")
		agent.Prints("example.test/pause:1", "keelson", "ctr", "containers", "list")

		h.Contains(agent.Run("keelson", "status"), "kubectl taint node "+agent.Name+" --overwrite gpu=yes:PreferNoSchedule-")
		h.Kubectl("taint", "node", agent.Name, "--overwrite", "gpu=yes:PreferNoSchedule-")
		agent.reload()
		agent.AwaitHealthy()
		h.Equal("warnings", len(agent.problems("taints"))+len(agent.problems("reload-failed")), 0)
	})
	h.step("a path that is not there is refused", func(h host) {
		h.Contains(h.Fails(1, "keelson", "check", "--scheduler-mount", "/no/file", "--kubelet-path", "/no/kubelet"), "scheduler.extraMounts (--scheduler-mount)", "/no/kubelet")
	})
	h.step("a changed file, another image, and a server's taints", func(h host) {
		h.Kubectl("create", "configmap", "audited")
		h.Prints(`"name":"audited"`, "cat", "/var/log/audit/api.log")
		h.Kubectl("taint", "node", h.Name, "mine=1:PreferNoSchedule")
		h.Sh("sed -i s/configmaps/secrets/ /etc/audit/policy.yaml")
		// The demo's image stands in for the scheduler's, with the program mounted into it.
		h.change(spec + "  nodeTaints: [\"CriticalAddonsOnly=b:NoSchedule\"]\n" +
			"  scheduler: {image: \"localhost/demo:1\", extraMounts: [\"/usr/local/bin/keelson:/usr/local/bin/kube-scheduler\"]}\n")
		h.Equal("the server's taints", taints(h, h), "mine=1 CriticalAddonsOnly=b ")
		h.Kubectl("create", "secret", "generic", "audited-too")
		h.Prints(`"name":"audited-too"`, "cat", "/var/log/audit/api.log")
		h.Contains(h.Run("keelson", "crictl", "inspect", h.Status().Component("kube-scheduler").Container), "localhost/demo:1")
	})
	h.step("stop ends the pods of every runtime, also without containerd", func(h host) {
		agent := agent.in(h.T)
		status := agent.Status()
		h.Equal("restarts since containerd's", h.Kubectl("get", "pods", "own", "other", "-o", "jsonpath={..restartCount}"), "0 0")
		agent.end("KILL", status.PID)
		agent.end("KILL", status.Component("containerd").PID)
		agent.Run("keelson", "stop")
		agent.nothingRuns()
	})
}
