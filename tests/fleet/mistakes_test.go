package fleet

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// byName describes hosts as describe does, and lists them by their names in the workstation's DNS.
func (s site) byName(spec string, hosts ...string) {
	s.describe(spec, hosts...)
	s.Sh(`sed -i -E 's/address: 10\.99\.0\.1(.)/address: box-\1.example.test/' ` + file)
}

// guarded is a pod on the agent that no drain may evict.
const guarded = `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: guarded}, spec: {selector: {matchLabels: {app: guarded}}, template: {metadata: {labels: {app: guarded}}, spec: {
  nodeSelector: {kubernetes.io/hostname: host4}, containers: [{name: demo, image: "localhost/demo:1"}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}`

// inputs lists all that the fleet has put on the hosts for their nodes, hidden files included.
func (s site) inputs(hosts []host) (all string) {
	for _, h := range hosts {
		all += h.Sh("find /etc/keelson /var/lib/keelson/manifests /srv -type f ! -name fleet.json -exec sha256sum {} + 2>/dev/null | sort")
	}
	return all
}

func TestMistakes(t *testing.T) {
	s := newSite(t, 5)
	s.Must(s.box.Put(desk+"keelson-next", s.Read(builtNext), 0o755))
	for i, h := range s.hosts {
		s.Sh(fmt.Sprintf("echo '%s box-%d.example.test' >>/etc/hosts", h.Address, i+1))
		h.harden()
	}
	const (
		common    = "smokeTest: false\nconfig: {disable: [metrics-server]}\nbinary: {file: keelson-now}\n"
		demo      = "\n  - {source: demo.tar, target: /var/lib/keelson/images/}"
		admission = "\n  - {source: admission.yaml, target: /srv/admission.yaml}"
		spec      = common + "files:" + demo + admission
		sound     = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\n"
	)
	hosts := []string{
		"1 server, config: {apiServer: {extraArgs: [admission-control-config-file=/srv/admission.yaml], extraMounts: [/srv/admission.yaml]}}", "2 server", "3 server", "4 agent",
	}
	nodes, first := s.hosts[:4], s.hosts[0]
	s.step("hosts that are listed by name, with two sessions a connection, become a cluster", func(s site) {
		s.write(desk+"admission.yaml", sound)
		s.byName(spec, hosts...)
		s.apply("--accept-new-host-keys")
		s.hosts[0].hasNodes("host1 host2 host3 host4", 3)
		s.isDone()
	})
	s.step("a typo in a file that nodes read is refused before any host changes", func(s site) {
		before := s.inputs(nodes)
		for target, fault := range map[string][2]string{
			"/etc/keelson/registries.yaml":               {"mirrors:\n  docker.io:\n    endpont: [https://mirror.test]\n", "/etc/keelson/registries.yaml:3"},
			"/etc/keelson/config.yaml.d/50-mine.yaml":    {"spec:\n  nodeLables: {a: b}\n", "50-mine.yaml:2"},
			"/var/lib/keelson/manifests/new/broken.yaml": {"kind: ConfigMap\n\tdata: {}\n", "new/broken.yaml:2"},
		} {
			s.write(desk+"typo", fault[0])
			s.byName(spec+"\n  - {source: typo, target: "+target+"}\n  - {content: beside, target: /srv/beside}", hosts...)
			s.refused("", fault[1])
			s.Contains(s.fleet(1, "check").String(), fault[1])
			s.Equal("the hosts' files", s.inputs(nodes), before)
		}
		s.hosts[0].Fails(1, "test", "-e", "/var/lib/keelson/manifests/new")
	})
	s.step("a file that breaks the first host is taken back, and reaches no other", func(s site) {
		before := s.inputs(nodes)
		s.write(desk+"admission.yaml", sound+"plugins: 7\n")
		s.byName(spec+"\n  - {content: beside, target: /srv/beside}", hosts...)
		s.untouched(s.hosts[1:4], func() {
			s.Contains(s.fleet(1, "apply", "--timeout", "5m").String(), "kube-apiserver keeps exiting", "box-1.example.test: take the change back: ok")
		})
		for _, h := range s.hosts[:4] {
			s.Equal("the file on "+h.box.Name, h.Sh("cat /srv/admission.yaml; ls /srv/beside 2>/dev/null || :"), sound)
		}
		s.Equal("the first server is healthy", s.hosts[0].Status().Healthy, true)
		s.write(desk+"admission.yaml", sound)
		s.byName(spec, hosts...)
		s.apply()
		s.Equal("the hosts' files", s.inputs(nodes), before)
	})
	s.step("check finds a file of another version", func(s site) {
		s.byName(strings.Replace(spec, "keelson-now", "keelson-next", 1)+"\nversion: v98.0.0", hosts...)
		s.Contains(s.fleet(1, "check").String(), "its binary is v99.0.0, and the fleet file asks for v98.0.0")
		s.Equal("what is left of it", s.hosts[0].Sh("ls -d /var/lib/.keelson* /usr/local/bin/.keelson* 2>/dev/null || :"), "")
	})
	s.step("no command acts on the hosts of another fleet", func(s site) {
		s.byName(spec, hosts...)
		s.Sh("sed -i 's/{name: test}/{name: other}/' " + file)
		s.untouched(nodes, func() {
			for _, command := range []string{"apply --force", "restart --force kubelet", "backup /root/theirs", "reset --yes --force", "kubeconfig", "status", "diagnose --archives /root/theirs"} {
				words := strings.Fields(command)
				s.Contains(s.Fails(1, slices.Concat([]string{tool, words[0], "-f", file}, words[1:])...), `it belongs to the fleet "test"`)
			}
		})
		s.Fails(1, "test", "-e", "/root/theirs")
		s.apply("--former-name", "test")
		s.byName(spec, hosts...)
		s.apply("--former-name", "other")
	})
	s.step("kubeconfig --merge keeps other clusters", func(s site) {
		const theirs = "{apiVersion: v1, kind: Config, current-context: home, clusters: [{name: %s, cluster: {server: 'https://home.test'}}], contexts: [{name: home, context: {cluster: %[1]s}}]}"
		s.write("/root/.kube/config", fmt.Sprintf(theirs, "test"))
		merge := []string{"env", "-u", "KUBECONFIG", "HOME=/root", tool, "kubeconfig", "-f", file, "--merge"}
		s.Contains(s.Fails(1, merge...), `has another cluster named "test"`)
		s.write("/root/.kube/config", fmt.Sprintf(theirs, "home"))
		s.Run(merge...)
		s.Run(merge...)
		kubectl := "keelson kubectl --kubeconfig /root/.kube/config "
		s.Equal("the contexts, and the current one", s.Sh(kubectl+"config get-contexts -o name; "+kubectl+"config current-context"), "home\ntest\nhome\n")
		s.Contains(s.Sh(kubectl+"--context test get nodes"), "host4")
	})
	s.step("standard input, a dry reset, and archives twice", func(s site) {
		s.Contains(s.Sh("cd "+desk+"; "+tool+" apply -f - <"+file), "Nothing to change.")
		s.Contains(s.fleet(0, "reset", "--dry-run").String(), "box-4.example.test: uninstall: planned")
		for range 2 {
			s.Run(tool, "diagnose", "-f", file, "--limit", "box-4.example.test", "--archives", "/root/archives")
		}
		s.Equal("the archives", s.Sh("ls /root/archives | wc -l"), "2\n")
		s.hosts[0].hasNodes("host1 host2 host3 host4", 3)
	})
	s.step("an agent's taints and labels change, by its role", func(s site) {
		first.Kubectl("taint", "node", "host4", "theirs=yes:PreferNoSchedule")
		for config, want := range map[string]string{
			`{nodeTaints: ["a=1:PreferNoSchedule"], nodeLabels: {tier: one}}`: "one a theirs", `{nodeTaints: ["b=2:PreferNoSchedule"], nodeLabels: {tier: two}}`: "two b theirs",
		} {
			s.byName(spec+"\nroles: {agent: {config: "+config+"}}", hosts...)
			s.apply()
			s.Equal("its label and taints", first.Sh(`keelson kubectl get node host4 -o json | jq -j '[.metadata.labels.tier] + ([.spec.taints[].key] | sort) | join(" ")'`), want)
			s.isDone()
		}
		s.byName(spec, hosts...)
		s.apply()
		s.Equal("its label and taints", first.Kubectl("get", "node", "host4", "-o", "jsonpath={.metadata.labels.tier}{.spec.taints[*].key}"), "theirs")
	})
	s.step("the pod network's port is tried for one new host", func(s site) {
		s.hosts[4].Run("nft", "add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in udp dport 8472 drop")
		s.byName(spec, append(slices.Clone(hosts), "5 agent")...)
		all := s.fleet(1, "apply", "--accept-new-host-keys").String()
		s.Contains(all, "udp/10.99.0.15:8472")
		s.Lacks(all, "tcp/", "join")
		s.hosts[4].Run("nft", "delete table ip wall")
	})
	s.step("hooks use uploaded files, name the host, and are heard", func(s site) {
		s.hosts[4].Run("hostname", "host1") // as a clone would be
		s.write(desk+"scripts/health", "#!/bin/sh\necho the program ran, and [$config$log]\n")
		s.write(desk+"scripts/rename", "#!/bin/sh\nhostname renamed; useradd app\n")
		s.write(desk+"scripts/.hidden", "")
		url, sum := s.serve("/one.txt", "downloaded\n")
		s.byName(spec, append(slices.Clone(hosts), `5 agent, hooks: {apply: {before: [/usr/local/sbin/rename, health]}}, files: [
        {source: "scripts/*", target: /usr/local/sbin, mode: "755"}, {content: mine, target: /srv/app, owner: app}, {source: "`+url+`", sha256: `+sum+`, target: /srv/}]`)...)
		s.Contains(s.apply().String(), "the program ran, and []")
		s.hosts[0].hasNodes("host1 host2 host3 host4 renamed", 3)
		s.Equal("its files", s.hosts[4].Sh("stat -c %U /srv/app; cat /srv/one.txt; ls -A /usr/local/sbin | grep -c 'hidden\\|keelson' || :"), "app\ndownloaded\n0\n")
		s.byName(spec, append(slices.Clone(hosts), "5 agent, files: [{content: x, target: /srv}]")...)
		s.refused("", "/srv is a directory on the host")
		s.byName(spec, append(slices.Clone(hosts), "5 agent, reset: true")...)
		s.apply()
		s.hosts[4].isBlank()
	})
	s.step("a blocked drain leaves the node uncordoned", func(s site) {
		first.Pipe([]byte(guarded), "keelson", "kubectl", "apply", "-f", "-")
		first.Kubectl("rollout", "status", "deployment/guarded", "--timeout", "5m")
		s.byName(strings.Replace(spec, "keelson-now", "keelson-next", 1)+"\nupgrade: {drain: true, drainTimeout: 5s}", hosts...)
		s.Contains(s.fleet(1, "apply", "--limit", "box-4.example.test").String(), "its pods have not all gone", "uncordon: ok")
		s.hosts[0].hasNodes("host1 host2 host3 host4", 3)
		s.byName(spec, hosts...)
		s.apply()
	})
	s.step("a Ready node whose sshd is down is drained, within its budget", func(s site) {
		s.hosts[3].stopSSH()
		hosts[3] = "4 agent, reset: true"
		s.byName(spec+"\nupgrade: {drainTimeout: 5s}", hosts...)
		s.Contains(s.fleet(1, "apply").String(), "drain, and leave the cluster: failed", "disruption budget", "uncordon: ok")
		s.hosts[0].hasNodes("host1 host2 host3 host4", 3)
		first.Kubectl("delete", "poddisruptionbudget", "guarded")
		s.byName(spec, hosts...)
		s.Contains(s.apply().String(), "drain, and leave the cluster: ok", "Keelson stays installed")
		s.hosts[0].hasNodes("host1 host2 host3", 3)
	})
	s.step("a dead server that is listed by name loses its vote", func(s site) {
		s.Must(s.hosts[2].box.Do("cut"))
		hosts = []string{hosts[0], hosts[1], "3 server, reset: true"}
		s.byName(spec, hosts...)
		first.Prints("NotReady", "keelson", "kubectl", "get", "node", "host3")

		// Without DNS, and with the notes of the first release, nothing says which node that was.
		s.Sh("grep -v box-3 /etc/hosts >/tmp/hosts; cp /etc/hosts /tmp/all-hosts; cat /tmp/hosts >/etc/hosts")
		for _, h := range s.hosts[:2] {
			h.Sh("cd /etc/keelson; cp fleet.json /root/notes; jq 'del(.nodes)' /root/notes >fleet.json")
		}
		s.refused("", "it is not known whether it is one of these nodes: host3")
		s.Sh("cat /tmp/all-hosts >/etc/hosts")
		s.Contains(s.apply("--dry-run").String(), "remove its former node, host3: planned")
		s.Sh("cat /tmp/hosts >/etc/hosts")
		first.Run("cp", "/root/notes", "/etc/keelson/fleet.json")
		s.apply()
		s.hosts[0].hasNodes("host1 host2", 2)
		s.isDone()
	})
}

// serve offers one file on the workstation.
func (s site) serve(path, content string) (url, sum string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) }))
	server.Listener.Close()
	s.Must(s.box.InNetwork(func() (err error) { server.Listener, err = net.Listen("tcp", s.Address+":0"); return err }))
	server.Start()
	s.T.Cleanup(server.Close)
	return server.URL + path, strings.Fields(s.Pipe([]byte(content), "sha256sum"))[0]
}
