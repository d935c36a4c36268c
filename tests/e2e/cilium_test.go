package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// ciliumImages assembles the images that the config asks for, of Cilium's own programs and this machine's tools.
func ciliumImages(h host, programs, source string) (agent, operator []byte) {
	names := strings.Fields(h.Run("keelson", "image", "list", "--required"))
	h.Equal("images", len(names), 2)
	h.Contains(source, "@"+names[0][strings.LastIndex(names[0], ":")+1:])
	files := map[string]string{
		"/usr/bin/cilium-agent": programs + "/daemon", "/opt/cni/bin/cilium-cni": programs + "/cilium-cni", "/usr/bin/cilium-health-responder": programs + "/responder",
		"/install-plugin.sh": source + "/plugins/cilium-cni/install-plugin.sh", "/var/lib/cilium/bpf": source + "/bpf", "/bin/bash": "/bin/bash", "/bin/sh": "/bin/sh",
	}
	for _, tool := range strings.Fields("basename cp mv mkdir env ip tc ipset iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
		path, err := exec.LookPath(tool)
		h.Must(err)
		files["/usr/bin/"+tool] = path
	}
	files["/usr/bin/clang"] = os.Getenv("CLANG")
	extensions, _ := filepath.Glob("/usr/lib*/*/xtables/*.so")
	for _, extension := range extensions {
		files[extension] = extension
	}
	return h.Image(names[0], nil, files), h.Image(names[1], nil, map[string]string{"/usr/bin/cilium-operator-generic": programs + "/operator"})
}

func TestCilium(t *testing.T) {
	programs := os.Getenv("CILIUM_PROGRAMS")
	if programs == "" {
		t.Skip("SKIPPED: `make test-cilium` runs this")
	}
	for name, more := range map[string]string{"beside kube-proxy": "", "in place of kube-proxy": "  disable: [kube-proxy]\n"} {
		t.Run(name, func(t *testing.T) { checkCilium(t, programs, more) })
	}
}

func checkCilium(t *testing.T, programs, more string) {
	hosts := newHosts(t, 3)
	h, agent, outside := hosts[0], hosts[1], hosts[2]
	h.Patience *= 2
	agent.Patience *= 2
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.Exec(nil, "keelson", "kubectl", "-n", "kube-system", "logs", "--prefix", "--all-containers", "--tail=40", "-l", "k8s-app=cilium"))
			t.Log(h.Exec(nil, "keelson", "kubectl", "-n", "kube-system", "logs", "--tail=30", "deployment/cilium-operator"))
		}
	})
	// Envoy is no Go program, so the image lacks it. Cilium passes over a veth that has no default route.
	h.configure("  cni: cilium\n  stacks: {cilium: {values: {config: {enable-l7-proxy: false, devices: eth0}}}}\n" + more)
	ofAgent, ofOperator := ciliumImages(h, programs, os.Getenv("CILIUM_SOURCE"))
	for _, node := range hosts[:2] {
		for name, archive := range map[string][]byte{"agent": ofAgent, "operator": ofOperator, "demo": h.Read(".build/demo.tar")} {
			h.Must(node.Put("/var/lib/keelson/images/"+name+".tar", archive, 0o644))
		}
	}
	h.StartServer()
	h.AwaitHealthy()
	agent.Join("agent", h.Node, h.Token("agent"))
	agent.AwaitHealthy()
	pod := func(name string, node host, ports string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", labels: {app: " + name + "}}, spec: {nodeName: " + node.Name +
			`, containers: [{name: app, image: "localhost/demo:1", ports: [` + ports + "]}]}}\n"
	}
	from := func(pod string, args ...string) []string {
		return append([]string{"keelson", "kubectl", "exec", pod, "--", "/demo"}, args...)
	}
	h.apply(pod("web", agent, "{containerPort: 8080, hostPort: 8081}") + pod("friend", h, "") + pod("stranger", h, "") +
		"---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}}")

	h.step("pods on two nodes reach each other, by a Service's name", func(h host) {
		h.Prints("Hello from web", from("stranger", "get", "http://web")...)
		h.Contains(h.Run(from("friend", "get", "http://web")...), "to "+h.Kubectl("get", "pod", "friend", "-o", "jsonpath={.status.podIP}"))
		h.shows("web", "ciliumendpoints")
		links := h.Run("ip", "link")
		h.Contains(links, "cilium_vxlan")
		h.Lacks(links, "flannel", "keelson0")
		h.Equal("kube-proxy's rules", strings.Contains(h.Run("nft", "list", "tables"), "kube-proxy"), more == "")
		h.Prints(agent.Name, "keelson", "kubectl", "top", "nodes")
	})
	h.step("node ports and host ports", func(h host) {
		outside := outside.in(h.T)
		outside.InstallDemo()
		outside.Prints("Hello from web", rig.Demo, "get", "http://"+h.Node.Address+":30080")
		outside.Prints("Hello from web", rig.Demo, "get", "http://"+agent.Node.Address+":8081")
	})
	h.step("a policy is enforced", func(h host) {
		h.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: friends},
  spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]}}`)
		h.Eventually("the stranger to be dropped", func() error {
			_, err := h.Try(from("stranger", "knock", "web:80")...)
			return expect(err != nil && strings.Contains(err.Error(), "i/o timeout") && !strings.Contains(err.Error(), "lookup"), "%v", err)
		})
		h.Contains(h.Run(from("friend", "get", "http://web")...), "Hello from web")
		h.Kubectl("delete", "networkpolicy", "friends")
		h.Prints("Hello from web", from("stranger", "get", "http://web")...)
	})
	h.step("the audit knows this pod network", func(h host) {
		findings, _ := h.audit()
		for _, id := range []string{"1.1.9", "1.1.10", "4.1.3", "4.1.4", "4.3.1", "5.3.1"} {
			if f := findings[id]; f.Result != "pass" && (more == "" || f.Result != "not-applicable") {
				h.T.Errorf("%+v", f)
			}
		}
	})
	h.step("reset takes its links away", func(h host) {
		agent := agent.in(h.T)
		agent.Run("keelson", "reset", "--yes")
		h.Lacks(agent.Run("ip", "link"), "cilium", "lxc")
		h.Contains(agent.Run("curl", "-sk", "https://"+h.Node.Address+":6443/livez"), "ok")
	})
}
