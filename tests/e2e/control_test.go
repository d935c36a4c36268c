package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

const (
	remoteLog = "/var/log/keelson/remote-audit.log"
	client    = "/usr/local/bin/keelson-fleet"
)

// newControlled returns a cluster's nodes, and a host that has only an administrator's kubeconfig and the stand-alone client.
func newControlled(t *testing.T, servers, agents int) (nodes []host, laptop host) {
	t.Helper()
	if os.Getenv("CONTROL") == "" {
		t.Skip("SKIPPED: `make test-control` runs this")
	}
	t.Parallel()
	hosts := newCluster(t, servers, agents, 1)
	for i := range hosts {
		hosts[i].Patience = 6 * time.Minute
	}
	laptop = hosts[len(hosts)-1]
	laptop.Must(laptop.Put(client, laptop.Read(".build/keelson-fleet"), 0o755))
	laptop.write("/root/.kube/config", hosts[0].Run("keelson", "kubeconfig", "alice", "--group", "kubeadm:cluster-admins"))
	return hosts[:len(hosts)-1], laptop
}

func (h host) nodeSetting(name, spec string) {
	h.T.Helper()
	h.apply(fmt.Sprintf("{apiVersion: keelson.dev/v1, kind: NodeSetting, metadata: {name: %s}, spec: %s}", name, spec))
}

// awaitSetting waits until a NodeSetting's latest version has come to a phase and so many of so many nodes.
func (h host) awaitSetting(name, state string) {
	h.T.Helper()
	generation := h.Kubectl("get", "nodesetting", name, "-o", "jsonpath={.metadata.generation}")
	h.shows(generation+" "+state, "nodesetting", name, "-o", "jsonpath={.status.conditions[0].observedGeneration} {.status.phase} {.status.updated}/{.status.nodes}")
}

// awaitFinding waits until `status --cluster` has a text.
func (h host) awaitFinding(text string) (all string) {
	h.T.Helper()
	h.Eventually(text, func() error {
		all = h.Exec(nil, "keelson", "status", "--cluster").Stdout
		return expect(strings.Contains(all, text), "it prints:\n%s", all)
	})
	return all
}

func TestControlFromALaptop(t *testing.T) {
	nodes, laptop := newControlled(t, 1, 1)
	server, agent := nodes[0], nodes[1]

	laptop.try("a node is looked at, though it takes no connection", func(h host) {
		agent.in(h.T).Sh("nft add table inet closed; nft 'add chain inet closed in { type filter hook input priority 0; }'; nft add rule inet closed in iifname eth0 'tcp flags == syn' drop")
		defer agent.in(h.T).Sh("nft delete table inet closed")
		for _, program := range []string{"keelson", client} {
			h.Contains(h.Run(program, "status", "--node", "host2"), "host2 (", "is healthy", "kubelet")
			h.Contains(h.Run(program, "status", "--node=host1", "-o", "json"), `"quorum": true`)
			h.Contains(h.Run(program, "logs", "--node", "host2", "-n", "-1"), "starting Kubernetes")
			h.Contains(h.Run(program, "config", "show", "--node", "host2"), "dataDir: /var/lib/keelson # default")
			h.Contains(h.Run(program, "node", "list"), "KEELSON", "v0.1.0-dev")
			h.Contains(h.Fails(2, program, "logs", "kublet", "--node", "host2"), "did you mean kubelet?")
			h.Contains(h.Fails(1, program, "logs", "--node", "host9"), `no node named "host9"`)
			h.Contains(h.Fails(2, program, "logs", "--node", ""), "needs a value")
			h.Contains(h.Fails(2, program, "status", "--node", "host2", "--config", "/etc/shadow"), "only on the node's own host")
		}
		h.Contains(h.Run(client, "status", "--cluster", "--wait"), "The cluster is healthy. Nodes: 2 of 2 ready.")
		h.Contains(h.Run(client, "logs", "--help"), "--follow")
		h.Contains(h.Fails(2, client, "logs"), "name it with --node")
		h.Contains(h.Fails(1, "keelson", "status"), "the supervisor is not running") // a kubeconfig alone does not send this anywhere
		h.Run(client, "diagnose", "--node", "host2", "--archive", "/root/a.tar.gz")
		h.Contains(h.Run("tar", "tf", "/root/a.tar.gz"), "keelson-host2/logs/kubelet.log")
		h.Contains(h.Fails(1, client, "diagnose", "--node", "host2", "--archive", "/root/a.tar.gz"), "name a new file")
	})
	laptop.try("a node is restarted and reloaded, and a log is followed", func(h host) {
		agent := agent.in(h.T)
		before := agent.Status().Component("kubelet").PID
		pid, err := h.Start("/root/followed", "keelson", "logs", "-f", "--node", "host2")
		h.Must(err)
		h.Run("keelson", "restart", "kubelet", "--node", "host2")
		h.Equal("the kubelet is the same", agent.Status().Component("kubelet").PID == before, false)
		h.Prints(`"alice" runs `+"`restart kubelet`", "cat", "/root/followed")
		h.end("INT", pid)
		agent.Eventually("the command's process to end", func() error { return expect(agent.Run("ls", "/run/keelson/jobs") == "", "it is there") })
		agent.write("/etc/keelson/config.yaml.d/labels.yaml", "spec: {nodeLabels: {a: b}}")
		h.Contains(h.Run(client, "reload", "--node", "host2"), "Changed: nodeLabels")
		// This takes away the only way to the command for a while.
		h.Run("keelson", "restart", "kube-apiserver", "--node", "host1")
	})
	laptop.try("tokens and snapshots", func(h host) {
		token := strings.TrimSpace(h.Run("keelson", "token", "create", "--description", "from afar"))
		h.Contains(h.Run(client, "token", "list"), "from afar")
		h.Run(client, "token", "revoke", token)
		h.mark("before")
		h.Contains(h.Run("keelson", "snapshot", "save", "--file", "/root/saved"), "saved")
		h.mark("after")
		h.Contains(h.Run(client, "snapshot", "verify", "/root/saved", "--node", "host1"), "is sound")
		h.Contains(h.Fails(2, client, "snapshot", "restore", "/root/saved", "--node", "host1"), "pass --yes")
		h.Contains(h.Sh("echo n | script -qc 'keelson snapshot restore /root/saved --node host1' /dev/null"), "Go ahead?", "nothing was changed")
		h.Contains(h.Sh("echo y | script -qec 'keelson snapshot restore /root/saved --node host1' /dev/null"), "The cluster is restored.")
		h.hasMarks("before")
		h.Run("keelson", "status", "--node", "host2", "--wait")
		h.Contains(h.tools("--node", "host1", "--allow", "operate").call(false, "snapshot_save", nil), "Saving a snapshot on host1")
		server := server.in(h.T)
		h.Contains(server.file(remoteLog), `"user":"alice","node":"host2","action":"command","target":"restart kubelet"`, `"target":"token revoke [hidden]"`)
		h.Lacks(server.Sh("cat /var/log/keelson/*.log; ls -R /var/lib/keelson/transfers"), token, "\nsaved")
	})
	laptop.try("RBAC decides, and a viewer changes nothing", func(h host) {
		server := server.in(h.T)
		h.write("/root/viewer", server.Run("keelson", "kubeconfig", "vera", "--group", "keelson:viewers"))
		viewer := func(words string) []string { return strings.Fields("keelson " + words + " --kubeconfig /root/viewer") }
		h.Contains(h.Run(viewer("status --cluster --wait")...), "The cluster is healthy. Nodes")
		h.Contains(h.Fails(1, viewer("status --node host2")...), "keelson:remote")
		h.Kubectl("create", "clusterrolebinding", "vera", "--clusterrole", "keelson:remote", "--user", "vera")
		h.Prints("is healthy", viewer("status --node host2")...)
		look := func() string {
			return fmt.Sprint(server.Sh("keelson token list; keelson snapshot list; keelson upgrade status; keelson node list"), agent.in(h.T).Status().Component("kubelet").PID)
		}
		before := look()
		for _, words := range []string{
			"restart kubelet", "reload", "config show", "cert rotate", "image import a", "image rm a --yes", "image prune --yes", "node remove host2 --yes", "secrets rotate",
			"token create", "token revoke abcdef", "token rotate abcdef", "snapshot save", "snapshot save --file /root/stolen", "snapshot verify a", "snapshot prune --yes",
			"snapshot restore a --yes", "snapshot confirm --yes", "upgrade /usr/local/bin/keelson", "upgrade abort", "upgrade resume", "upgrade commit", "rollback --cluster",
			"repair quota", "repair etcd --yes", "repair containerd --yes", "repair cancel",
		} {
			h.Contains(h.Fails(1, viewer(words+" --node host1")...), "vera may not run")
		}
		h.Contains(h.tools("--node", "host1", "--allow", "destructive", "--kubeconfig", "/root/viewer").call(true, "snapshot_prune", nil), "vera may not run")
		h.Contains(h.Fails(1, viewer("kubectl get --raw /api/v1/nodes/host1/proxy/pods")...), "Forbidden")
		h.Contains(h.Exec([]byte("{apiVersion: keelson.dev/v1, kind: NodeSetting, metadata: {name: a}, spec: {nodeSelector: {}}}"), viewer("kubectl create -f -")...).Stderr, "forbidden")
		h.Equal("the cluster", look(), before)
		h.Contains(server.file(remoteLog), `"user":"vera","node":"host1","action":"refused","target":"restart kubelet"`)

		// A token works too, a right can be for one command, and no right to operations makes an administrator.
		h.Sh(`keelson kubectl create serviceaccount bot
			keelson kubectl create clusterrolebinding bot --clusterrole keelson:remote --serviceaccount default:bot
			cp /root/viewer /root/bot; export KUBECONFIG=/root/bot; keelson kubectl config set-context --current --user bot
			keelson kubectl config set-credentials bot --token "$(KUBECONFIG= keelson kubectl create token bot)"`)
		h.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: bot},
			rules: [{apiGroups: [keelson.dev], resources: [operations], verbs: ["*"], resourceNames: [logs, token_create]}]}`)
		h.Kubectl("create", "clusterrolebinding", "bot-logs", "--clusterrole", "bot", "--serviceaccount", "default:bot")
		pid, err := h.Start("/root/followed", "keelson", "logs", "-f", "-n", "-1", "--node", "host2", "--kubeconfig", "/root/bot")
		h.Must(err)
		h.Prints("starting Kubernetes", "cat", "/root/followed")
		h.Contains(h.Fails(1, "keelson", "status", "--node", "host2", "--kubeconfig", "/root/bot"), "may not run `status`")
		h.Contains(h.Fails(1, "keelson", "token", "create", "--kubeconfig", "/root/bot"), "for a cluster administrator")
		h.Kubectl("delete", "clusterrolebinding", "bot-logs")
		h.Eventually("the log to end with the right", func() error { return expect(!h.alive(pid), "it goes on") })
		h.Contains(agent.in(h.T).Fails(1, "keelson", "logs", "--node", "host1", "--kubeconfig", "/etc/kubernetes/kubelet.conf"), "may not run commands")
	})
	laptop.try("a dead kubelet's log is read, and a setting mends it", func(h host) {
		agent := agent.in(h.T)
		trust := func(file string) {
			h.nodeSetting("trust", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: host2}}, kubelet: {config: {authentication.x509.clientCAFile: "+file+"}}}")
			h.awaitSetting("trust", "Done 1/1")
		}
		agent.Sh("cp /etc/kubernetes/pki/ca.crt /etc/own-ca.crt")
		trust("/etc/own-ca.crt")
		// Someone tidies up, and the kubelet notices at its next start.
		agent.Sh("mv /etc/own-ca.crt /etc/ssl/own-ca.crt")
		agent.signal("KILL", agent.Status().Component("kubelet").PID)
		h.Contains(h.awaitFinding("kubelet is failing on host2"), "keelson logs kubelet --node host2")
		h.Contains(h.Kubectl("get", "node", "host2", "-o", `jsonpath={.status.conditions[?(@.type=="KeelsonProblem")].message}`), "kubelet is failing")
		h.Contains(h.Run(client, "logs", "kubelet", "--node", "host2"), "/etc/own-ca.crt: no such file")
		trust("/etc/ssl/own-ca.crt")
		h.Run(client, "status", "--cluster", "--wait")
		h.Contains(h.Run(client, "config", "show", "--node", "host2"), "/etc/ssl/own-ca.crt # nodesetting/trust")
	})
	laptop.try("a node without its supervisor says so", func(h host) {
		agent := agent.in(h.T)
		agent.end("TERM", agent.Status().PID)
		h.awaitFinding("on host2, the supervisor was stopped")
		h.Contains(h.Fails(1, "keelson", "logs", "--node", "host2"), "host2 has no channel to a server")
		agent.restart("agent")
		h.Contains(h.Run("keelson", "status", "--node", "host2", "--wait"), "is healthy")
	})
}

func TestControlNodeSettings(t *testing.T) {
	nodes, laptop := newControlled(t, 3, 2)
	kubelets := func(h host) (pids []int) {
		for _, node := range h.within(nodes) {
			pids = append(pids, node.Status().Component("kubelet").PID)
		}
		return pids
	}
	maxPods := func(h host, want string) { h.shows(want, "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}") }

	laptop.step("a setting reaches every node, and a node's own file wins", func(h host) {
		own := nodes[4].in(h.T)
		own.write("/etc/keelson/config.yaml.d/own.yaml", "spec: {kubelet: {config: {maxPods: 50}}}")
		own.Run("keelson", "reload")
		// An edit that nobody has reloaded must not come into force with a setting.
		own.write("/etc/keelson/config.yaml.d/half-done.yaml", "spec: {kubelet: {config: {maxPods: 51}}, nodeLabels: {half: done}}")
		h.nodeSetting("all", "{nodeSelector: {}, batch: 2, kubelet: {config: {maxPods: 200}}, kubeProxy: {extraArgs: [--v=1]}, containerd: \"[debug]\\nlevel = 'warn'\"}")
		h.awaitSetting("all", "Done 5/5")
		maxPods(h, "200 200 200 200 50")
		h.Equal("nodes with the edit", h.Kubectl("get", "nodes", "-l", "half", "-o", "name"), "")
		own.Sh("rm /etc/keelson/config.yaml.d/half-done.yaml")
		for _, node := range h.within(nodes) {
			h.Contains(node.Sh("cat /proc/"+fmt.Sprint(node.Status().Component("kube-proxy").PID)+"/cmdline /var/lib/keelson/config/registries/.drop-ins/*; keelson plan"), "--v=1", "'warn'", ".drop-ins/1-all")
			// Each agent's channel is at one of the three servers.
			h.Contains(h.Run("keelson", "config", "show", "--node", node.Name), "--v=1", "# containerd.d: not shown # nodesetting/all")
		}
		h.Contains(h.Run("keelson", "config", "show", "--node", "host4"), `maxPods: "200" # nodesetting/all`)
		h.Contains(h.Run("keelson", "config", "show", "--node", "host5"), `maxPods: "50" # /etc/keelson/config.yaml.d/own.yaml:1`)
	})
	laptop.step("a setting that breaks the kubelet reaches one node of five, and is taken back", func(h host) {
		before := kubelets(h)
		h.nodeSetting("all", "{nodeSelector: {}, batch: 5, kubelet: {config: {maxPods: 200, imageGCHighThresholdPercent: 10, imageGCLowThresholdPercent: 90}}}")
		h.awaitSetting("all", "Halted 0/5")
		found := h.awaitFinding("the change of the NodeSetting all has broken host4")
		h.Contains(found, "kubelet keeps exiting", "imageGCLowThresholdPercent")
		awaitHealthy(h.within(nodes)...)
		time.Sleep(40 * time.Second) // longer than the controller's pause
		after := kubelets(h)
		h.Equal("the kubelet of host4 is the same", after[3] == before[3], false)
		after[3] = before[3]
		h.Equal("the other kubelets", fmt.Sprint(after), fmt.Sprint(before))
		h.Equal("findings about the setting", strings.Count(h.Run("keelson", "status", "--cluster", "--wait"), "the NodeSetting all"), 1)

		broken := nodes[3].in(h.T)
		broken.powerCycle()
		broken.restart("agent")
		broken.AwaitHealthy()
		h.Contains(strings.Join(broken.problems("node-setting-taken-back"), ""), "imageGC")
	})
	laptop.step("a wrong setting changes nothing", func(h host) {
		h.nodeSetting("all", "{nodeSelector: {}, kubelet: {config: {maxPod: 1}}}")
		h.awaitSetting("all", "Invalid")
		h.awaitFinding(`"maxPod" is no field`)
		maxPods(h, "200 200 200 200 50")
		h.Contains(h.Exec([]byte("{apiVersion: keelson.dev/v1, kind: NodeSetting, metadata: {name: a}, spec: {kubelet: {}}}"), "keelson", "kubectl", "apply", "-f", "-").Stderr, "nodeSelector")
	})
	laptop.step("a registry's password comes from a Secret, and follows it", func(h host) {
		agent := nodes[3].in(h.T)
		own := h.selfSigned("registry.test")
		mirror := h.serveRegistry("5001", own, nil, byPassword("second"))
		mirror.push(h, "app")
		agent.Sh("echo " + h.Node.Address + " registry.test >>/etc/hosts")
		h.nodeSetting("mirror", fmt.Sprintf(`{nodeSelector: {matchLabels: {kubernetes.io/hostname: host4}}, registries: {mirrors: {far.test: {endpoint: [%q]}},
			configs: {%[1]q: {authSecret: mirror, ca: %q}}}}`, mirror.Host, h.file("/etc/keelson/registry.test.crt")))
		h.awaitSetting("mirror", "Invalid")
		for _, password := range []string{"first", "second"} {
			h.apply(h.Kubectl("-n", "kube-system", "create", "secret", "docker-registry", "mirror", "--dry-run=client", "-o", "yaml",
				"--docker-server", mirror.Host, "--docker-username", "puller", "--docker-password", password))
			h.awaitSetting("mirror", "Done 1/1")
		}
		agent.Prints("sha256:", "keelson", "crictl", "pull", "far.test/app:1")
		h.Lacks(nodes[0].in(h.T).Sh("keelson etcdctl get --prefix /keelson/")+h.Run("keelson", "config", "show", "--node", "host4", "-o", "json"), `"second"`)
		h.Lacks(nodes[4].in(h.T).file("/var/lib/keelson/last-good-config.json"), "second")
	})
	laptop.step("deleting a setting takes it off its nodes", func(h host) {
		h.Kubectl("delete", "nodesettings", "--all")
		maxPods(h, "110 110 110 110 50")
		h.Eventually("no finding", func() error {
			out := h.Exec(nil, "keelson", "status", "--cluster").Stdout
			return expect(strings.Contains(out, "is healthy") && !strings.Contains(out, "NodeSetting"), "%s", out)
		})
	})
}

func TestControlUpgrades(t *testing.T) {
	nodes, laptop := newControlled(t, 1, 1)
	server, agent := nodes[0], nodes[1]
	first, next := server.committed(), repack(laptop, "/root/next")
	builds := func() string { return server.committed() + " " + agent.committed() }
	agent.ImportDemo()
	agent.write("/srv/state/ok", "")
	agent.write("/etc/keelson/config.yaml.d/patience.yaml", "spec: {upgrades: {timeout: 100s}}")
	agent.Run("keelson", "reload")
	laptop.apply(`{apiVersion: v1, kind: Pod, metadata: {name: shop}, spec: {nodeName: host2, volumes: [{name: state, hostPath: {path: /srv/state}}],
		containers: [{name: a, image: "localhost/demo:1", volumeMounts: [{name: state, mountPath: /state}],
			readinessProbe: {exec: {command: [/demo, cat, /state/ok]}, periodSeconds: 3, timeoutSeconds: 3}}]}}`)
	laptop.Kubectl("wait", "--for=condition=Ready", "pod/shop", "--timeout=3m")

	laptop.step("a build under which a pod does not return is rolled back", func(h host) {
		agent := agent.in(h.T)
		_, err := agent.Start("/var/log/breaker", "sh", "-c", "until test -e /var/lib/keelson/versions/"+next+"/ready-pods.json; do sleep 0.2; done; rm /srv/state/ok")
		h.Must(err)
		h.Contains(h.Fails(1, client, "upgrade", "/root/next", "--node", "host2"), "Sending /root/next", "was given up", "the pod default/shop, which was ready before")
		h.Equal("the builds", builds(), first+" "+first)
		agent.write("/srv/state/ok", "")
	})
	laptop.step("the cluster is upgraded, and rolled back by one command", func(h host) {
		before := workloads(agent.in(h.T))
		h.Contains(h.Fails(1, "keelson", "rollback", "--cluster"), "no node runs a build from")
		h.Contains(h.Run(client, "upgrade", "--cluster", "/root/next"), "2 of 2 nodes run")
		h.Equal("the builds", builds(), next+" "+next)
		result := h.Exec(nil, client, "rollback", "--cluster")
		h.Contains(result.Stdout+result.Stderr, "The cluster is rolled back. No node runs")
		h.Equal("the agent goes first", regexp.MustCompile(`(?s)host2: RollingBack.*host1: RollingBack`).MatchString(result.Stderr), true)
		h.Equal("the builds", builds(), first+" "+first)
		h.Equal("the workloads", workloads(agent.in(h.T)), before)
		h.Contains(h.Run("keelson", "upgrade", "status"), "it was rolled back")
	})
}
