package fleet

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

const withDemo = `
offline: true
etcHosts: {nodes: true}
files: [{source: demo.tar, target: /var/lib/keelson/images/demo.tar}]
`

// web is a Service whose pods are on the agents, and end in good order.
const web = `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}]}}},
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}],
  containers: [{name: demo, image: "localhost/demo:1", readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2, timeoutSeconds: 10}, lifecycle: {preStop: {sleep: {seconds: 8}}}}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30090}]}}`

func (s site) addresses(count int) (list []string) {
	for _, h := range s.hosts[:count] {
		list = append(list, h.Address)
	}
	return list
}

func TestLife(t *testing.T) {
	s := newSite(t, 6)
	s.Must(s.box.Put(desk+"keelson-v99.0.0", s.Read(builtNext), 0o755))
	spec, hosts := withDemo+"binary: {file: keelson-now}", []string{"1 server", "2 server", "3 server", "4 agent", "5 agent"}
	var id string

	s.step("five blank hosts become a cluster in one command", func(s site) {
		// By the whole file, which gives the hosts itself.
		s.Run(append([]string{"keelson", "fleet", "init", "-f", file, "--name", "test"}, s.addresses(5)...)...)
		s.hosts[4].isBlank()
		out := s.Run("keelson", "fleet", "apply", "-f", file, "--accept-new-host-keys")
		s.T.Log(out)
		s.Contains(out, "Pods, DNS and Services work. Nodes tested: 5.", "Applied. Servers: 3, agents: 2.")
		s.hosts[0].hasNodes("host1 host2 host3 host4 host5", 3)
		s.Lacks(s.hosts[0].Run("keelson", "token", "list", "-o", "json"), `"valid"`)
		id = s.hosts[0].clusterID()
	})
	s.step("a second apply changes nothing", func(s site) {
		s.untouched(s.hosts[:5], func() {
			const files = "stat -c '%n %i %y' /usr/local/bin/keelson /etc/hosts $(find /etc/keelson -type f)"
			before := s.hosts[0].Sh(files) + s.hosts[4].Sh(files)
			s.isDone()
			s.Equal("the hosts' files", s.hosts[0].Sh(files)+s.hosts[4].Sh(files), before)
		})
	})
	s.step("files and names reach every host", func(s site) {
		s.describe(spec, hosts...)
		s.untouched(s.hosts[:5], func() { s.apply() })
		s.Contains(s.hosts[3].Run("getent", "hosts", "host5"), s.hosts[4].Address)
		s.hosts[0].Pipe([]byte(web), "keelson", "kubectl", "apply", "-f", "-")
		s.hosts[0].Kubectl("rollout", "status", "deployment/web", "--timeout", "5m")
	})

	stop := s.Visit(s.box, s.addresses(4)...)
	s.step("one host's option restarts that component there alone", func(s site) {
		hosts[3] = "4 agent, config: {kubelet: {config: {maxPods: 42}}}"
		s.describe(spec, hosts...)
		before := s.hosts[3].Identities()
		s.Contains(s.apply("--dry-run").String(), "10.99.0.14: write the config: planned", "+", "42")
		s.Lacks(s.hosts[3].Sh("cat /etc/keelson/config.yaml.d/*"), "maxPods")
		s.untouched(slices.Concat(s.hosts[:3], s.hosts[4:5]), func() { s.Contains(s.apply().String(), "restarted kubelet\n") })
		s.hosts[3].Restarted(before, "kubelet")
		s.hosts[0].Prints("42", "keelson", "kubectl", "get", "node", "host4", "-o", "jsonpath={.status.capacity.pods}")
	})
	s.step("a host is added, within --limit", func(s site) {
		hosts = append(hosts, `6 agent, name: sixth, config: {nodeLabels: {tier: new}, nodeTaints: ["new=yes:PreferNoSchedule"]}`)
		s.describe(spec, hosts...)
		s.apply("--limit", "sixth", "--accept-new-host-keys")
		s.hosts[0].hasNodes("host1 host2 host3 host4 host5 sixth", 3)
		s.Equal("its label and taint", s.hosts[0].Kubectl("get", "node", "sixth", "-o", "jsonpath={.metadata.labels.tier} {.spec.taints[*].key}"), "new new")
		s.Lacks(s.hosts[0].Run("cat", "/etc/hosts"), "sixth")
	})
	s.step("a host is reset", func(s site) {
		hosts[4] = "5 agent, reset: true"
		s.describe(spec, hosts...)
		s.apply()
		s.hosts[0].hasNodes("host1 host2 host3 host4 sixth", 3)
		s.hosts[4].isBlank()
		s.Contains(s.hosts[0].Run("cat", "/etc/hosts"), "sixth")
		s.isDone()
	})
	s.step("the version changes", func(s site) {
		spec = withDemo + "version: v99.0.0\nbinary: {file: 'keelson-{version}'}\nupgrade: {drain: true}"
		s.describe(spec, hosts...)
		var order []string
		for _, e := range s.apply() {
			if e.Task == "upgrade" || e.Task == "drain" && e.State == "ok" {
				order = append(order, strings.TrimPrefix(e.Host, "10.99.0.")+" "+e.Task+" "+e.State)
			}
		}
		s.Equal("the order", strings.ReplaceAll(strings.Join(order, ", "), " upgrade", ""),
			"11 start, 11 ok, 12 start, 12 ok, 13 start, 13 ok, 14 drain ok, 14 start, 14 ok, sixth drain ok, sixth start, sixth ok")
		s.hosts[0].hasNodes("host1 host2 host3 host4 sixth", 3)
		s.Equal("the hosts", s.states(0), "healthy v99.0.0, healthy v99.0.0, healthy v99.0.0, healthy v99.0.0, blank, healthy v99.0.0")
		s.isDone()
	})
	s.step("restart, kubeconfig and diagnose", func(s site) {
		// The new version replaces CoreDNS's pods once every node has its image, and the old ones take a while to end.
		s.hosts[0].Kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout", "5m")
		s.hosts[0].Prints("1 template", "sh", "-c",
			`echo $(keelson kubectl -n kube-system get pods -l k8s-app=kube-dns -o name | cut -d- -f2 | sort -u | wc -l) template`)
		before := s.hosts[1].Identities()
		s.untouched(s.hosts[2:4], func() { s.fleet(0, "restart", "--limit", s.hosts[1].Address, "kube-scheduler") })
		s.hosts[1].Restarted(before, "kube-scheduler")
		s.Contains(s.fleet(1, "restart", "kublet").String(), `none of these hosts runs "kublet"`)
		s.Contains(s.Sh(tool+" kubeconfig -f "+file+" >/root/kubeconfig; keelson kubectl --kubeconfig /root/kubeconfig get nodes"), "sixth")
		s.Run(tool, "diagnose", "-f", file, "--limit", "sixth", "--archives", "/root/archives")
		s.Contains(s.Run("tar", "-tzf", "/root/archives/sixth.tar.gz"), "kubelet")
	})
	stop()

	s.step("the first server, wiped, is replaced in the same cluster", func(s site) {
		s.powerCycle(s.hosts[0])
		s.hosts[0].Sh("rm -rf /usr/local/bin/keelson /etc/keelson /etc/kubernetes /var/lib/keelson /var/lib/kubelet /var/lib/cni /etc/cni")
		s.Lacks(s.apply().String(), "start the cluster")
		s.Equal("the cluster", s.hosts[0].clusterID(), id)
		s.hosts[0].hasNodes("host1 host2 host3 host4 sixth", 3)
	})
	s.step("stopped servers are started together", func(s site) {
		s.powerCycle(s.hosts[:3]...)
		s.Contains(s.states(1), "stopped v99.0.0, stopped v99.0.0, stopped v99.0.0, ")
		var starts []string
		for _, e := range s.apply() {
			if e.Task == "start" && e.State != "retry" {
				starts = append(starts, e.State)
			}
		}
		s.Equal("their starts", strings.Join(starts, " "), "start start start ok ok ok")
		s.Equal("the cluster", s.hosts[1].clusterID(), id)
		s.hosts[0].hasNodes("host1 host2 host3 host4 sixth", 3)
	})
	s.step("backup, reset and restore bring the workloads back", func(s site) {
		s.hosts[0].Kubectl("create", "secret", "generic", "kept", "--from-literal", "word=still-here")
		s.fleet(0, "backup", "/root/snapshot")
		s.Equal("the modes", s.Run("stat", "-c", "%a", "/root/snapshot", "/root/snapshot.key"), "600\n600\n")
		s.Contains(s.fleet(1, "apply", "--restore-from", "/root/snapshot").String(), "--restore-from is for blank servers")
		s.Contains(s.Fails(2, tool, "reset", "-f", file), "--yes")
		s.fleet(0, "reset", "--yes", "--purge")
		for _, h := range s.hosts {
			h.isBlank()
		}
		s.apply("--restore-from", "/root/snapshot")
		s.Equal("the cluster", s.hosts[2].clusterID(), id)
		s.hosts[0].hasNodes("host1 host2 host3 host4 sixth", 3)
		s.Equal("the Secret", s.hosts[2].Kubectl("get", "secret", "kept", "-o", "go-template={{.data.word|base64decode}}"), "still-here")
		s.Prints("Hello from web-", "curl", "-sS", "-m", "5", "--noproxy", "*", "http://"+s.hosts[3].Address+":30090")
		s.isDone()
	})
}

// untouched checks that nothing restarts on these hosts.
func (s site) untouched(hosts []host, during func()) {
	s.T.Helper()
	var before []map[string]string
	for _, h := range hosts {
		before = append(before, h.Identities())
	}
	during()
	for i, h := range hosts {
		h.Restarted(before[i])
	}
}

// states is what `status` says of each host. It must end with this code.
func (s site) states(code int) string {
	s.T.Helper()
	var report struct {
		Hosts []struct{ State, Version string }
	}
	result := s.Exec(nil, tool, "status", "-f", file, "-o", "json")
	s.Equal("the code of status", result.Code, code)
	s.Must(json.Unmarshal([]byte(result.Stdout), &report))
	var states []string
	for _, h := range report.Hosts {
		states = append(states, strings.TrimSpace(h.State+" "+h.Version))
	}
	return strings.Join(states, ", ")
}
