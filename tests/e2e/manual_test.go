package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

// example returns the fenced block of a page that has a text in it. The pairs replace what a reader would fill in.
func (h host) example(page, text string, pairs ...string) string {
	h.T.Helper()
	for _, block := range rig.Blocks(h.Read("docs/" + page)) {
		example := block.Text
		if block.Language == "console" {
			example = ""
			for _, typed := range block.Commands() {
				example += typed.Command + "\n"
			}
		}
		if strings.Contains(example, text) {
			return strings.NewReplacer(pairs...).Replace(example)
		}
	}
	h.T.Fatalf("%s has no example with %q", page, text)
	return ""
}

// follow runs such a block, or takes it for the config.
func (h host) follow(page, text string, pairs ...string) {
	h.T.Helper()
	example := h.example(page, text, pairs...)
	if _, spec, isConfig := strings.Cut(example, "spec:\n"); isConfig {
		h.configure(spec)
		example = "keelson reload"
	}
	h.Sh(example)
}

// install replaces the host's keelson, which the sandbox has mounted there.
func (h host) install(file string) {
	h.T.Helper()
	h.Sh("umount -l /usr/local/bin/keelson || :; install " + file + " /usr/local/bin/keelson")
}

func TestAccidentsInTheManualOfOneServer(t *testing.T) {
	accident(t)
	hosts := newHosts(t, 3)
	dumpOthers(hosts)
	for i := range hosts {
		hosts[i].Patience *= 3
	}
	h := hosts[0]
	h.StartServer()
	h.AwaitHealthy()
	intact := h.database()
	procedure := func(name string, run func(host)) {
		h.step(name, func(h host) {
			run(h)
			h.AwaitHealthy()
			intact(h)
		})
	}

	procedure("looking at the node, and restarting its parts", func(h host) {
		h.Sh(`keelson check; keelson plan --diff; keelson logs; keelson cluster health; keelson dashboard; keelson smoke-test
			keelson diagnose --archive /var/support.tar.gz; keelson restart containerd; keelson restart etcd`)
	})
	procedure("the examples of the config", func(h host) {
		h.Sh("echo ops:x:4000: >>/etc/group")
		h.follow("install/configure.md", "group: ops")
		h.Kubectl("--kubeconfig", "/home/ops/keelson.conf", "get", "nodes")
		h.write("/etc/audit/policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create]}]\n")
		h.follow("install/components.md", "extraMounts")
		h.Prints("create", "cat", "/var/log/audit/api.log")
	})
	procedure("values, a chart, and a stack that is turned off and on", func(h host) {
		h.follow("run/stacks.md", "corp.example.com")
		h.shows("3/3", "-n", "kube-system", "deployment", "coredns")
		h.write("/srv/shop-1.2.0.tgz", string(chartArchive(h, "shop", "1.2.0", map[string]string{"templates/a.yaml": configMap("shop", "{{ .Values.word }} ")})))
		h.write("/srv/shop.yaml", "word: chosen")
		h.follow("run/manifests.md", "shop-1.2.0.tgz", "    certs:", "#", "    logs:", "#") // those need the internet
		h.shows("chosen", "-n", "shop", "configmap", "shop", "-o", "jsonpath={.data.word}")
		h.change("  disable: [local-storage]\n")
		h.awaitGone("storageclass", "local-path")
		intact(h)
		h.change("  profile: default\n")
		h.shows("local-path", "storageclass")
		h.awaitGone("-n", "shop", "configmap", "shop") // a restart within the grace would keep it
	})
	procedure("removing an orphan", func(h host) {
		h.write(manifestsDir+"app.yaml", configMap("app", "x"))
		h.saysWord("app", "x")
		h.whileDown("server", "rm "+manifestsDir+"app.yaml")
		h.says("manifests/app.yaml is orphaned")
		h.follow("run/manifests.md", "stack remove", "app.yaml", "app.yaml --yes")
		h.awaitGone("configmap", "app")
	})
	procedure("the profile cis, its audit, and back", func(h host) {
		h.change("  profile: cis\n")
		h.awaitCleanAudit()
		h.follow("secure/audit.md", "keelson audit")
		intact(h)
		h.change("  profile: default\n")
	})
	procedure("rotating keys and certificates", func(h host) {
		h.follow("secure/certificates.md", "secrets rotate")
		h.Sh("keelson cert rotate; keelson cert check; keelson kubeconfig ada --group kubeadm:cluster-admins >/var/ada; keelson kubectl --kubeconfig /var/ada get pvc")
	})
	procedure("upgrading, by the command and by replacing the file", func(h host) {
		first, next := h.committed(), repack(h, "/var/keelson-next")
		repack(h, "/var/keelson-new")
		h.follow("maintain/upgrade.md", "upgrade ./keelson-new\n", "./keelson-new", "/var/keelson-new")
		h.follow("maintain/upgrade.md", "keelson rollback\n")
		h.Equal("after the rollback", h.committed(), first)
		h.Sh("cp /usr/local/bin/keelson /var/keelson-old")
		for _, build := range [][2]string{{"/var/keelson-next", next}, {"/var/keelson-old", first}} {
			h.install(build[0])
			h.end("TERM", h.Status().PID)
			h.restart("server")
			h.Eventually("the trial", func() error { return expect(h.committed() == build[1], "it runs %s", h.committed()) })
			h.AwaitHealthy()
		}
	})
	procedure("restoring a snapshot, and the data that this has set aside", func(h host) {
		name := strings.TrimSpace(h.Sh(`basename "$(keelson snapshot save)"`))
		h.Sh("keelson snapshot list; keelson snapshot prune --keep 3 --yes; keelson snapshot verify " + name)
		h.mark("since")
		h.Run("keelson", "snapshot", "restore", name, "--yes")
		h.awaitGone("configmap", "mark-since")
		intact(h)
		h.follow("maintain/restore.md", "set-aside-TIME", "TIME", "* --yes")
		h.hasMarks("since")
	})
	procedure("repairs", func(h host) {
		h.Sh("keelson repair quota; keelson repair containerd --yes")
		h.ImportDemo()
	})
	procedure("a damaged file, by the fix that the node prints", func(h host) {
		for _, file := range []string{"node.json", "node.key", "secrets/ca.key"} {
			h.end("TERM", h.Status().PID)
			h.write(dataDir+"/"+file, "damaged")
			_, fix, _ := strings.Cut(h.Fails(1, "keelson", "server"), "intact copy: ")
			fix, _, _ = strings.Cut(fix, "\n")
			h.Sh(fix)
			h.restart("server")
			h.AwaitHealthy()
		}
	})
	procedure("stopping with a drain, and moving the data directory there and back", func(h host) {
		h.follow("maintain/reboot.md", "stop --drain")
		h.Run("mv", dataDir, "/var/lib/moved")
		h.configure("  dataDir: /var/lib/moved\n")
		h.restart("server")
		h.AwaitHealthy()
		intact(h)
		h.Sh("keelson stop; mv /var/lib/moved " + dataDir)
		h.configure("  profile: default\n")
		h.restart("server")
	})

	h.Sh("keelson snapshot save --file /var/saved; cp " + dataDir + "/recovery-key /var/key")
	h.follow("maintain/back-up.md", "-cpf /var/server.tar")
	h.Sh("tar -C " + dataDir + " -cpf /var/volumes.tar volumes")
	h.try("a lone server is put on a new disk", func(h host) {
		fresh := hosts[1].in(h.T)
		h.copyTo(fresh, "/var/server.tar")
		fresh.follow("maintain/back-up.md", "-xpf /var/server.tar")
		fresh.restart("server")
		fresh.AwaitHealthy()
		fresh.ImportDemo()
		intact(fresh)
		h.Equal("orphans", strings.Join(fresh.problems("orphaned"), ""), "")
		fresh.Run("keelson", "stop")
	})
	h.try("a blank host takes the place of a lost server", func(h host) {
		blank := hosts[2].in(h.T)
		h.copyTo(blank, "/var/saved", "/var/key", "/var/volumes.tar")
		blank.configure("  profile: default\n  nodeName: " + h.Name + "\n")
		blank.Sh("mkdir -p " + dataDir + "; tar -C " + dataDir + " -xpf /var/volumes.tar; keelson snapshot restore /var/saved --recovery-key-file /var/key")
		blank.restart("server")
		blank.AwaitHealthy()
		blank.ImportDemo()
		intact(blank)
		blank.Run("keelson", "snapshot", "confirm", "--yes")
		blank.says("manifests/database.yaml is orphaned")
		h.copyTo(blank, manifestsDir+"database.yaml")
		blank.awaitNo("orphaned")
	})
}

func TestAccidentsInTheManualOfManyNodes(t *testing.T) {
	accident(t)
	hosts := newCluster(t, 2, 1, 2)
	for i := range hosts {
		hosts[i].Patience = 6 * time.Minute
	}
	h, agent, keeps, blank := hosts[0], hosts[2], hosts[3], hosts[4]
	join := func(joiner, through host) {
		joiner.write("/var/token", through.Token("server"))
		_, line, _ := strings.Cut(joiner.example("install/add-agents.md", "--token-file token", "10.99.0.11", through.Node.Address, "file token", "file /var/token"), "\nkeelson server")
		_, err := joiner.Start(rig.ServerLog, "sh", "-c", "exec keelson server"+line)
		joiner.Must(err)
		joiner.AwaitHealthy()
	}
	join(keeps, h)
	h.awaitVoters(3)
	intact := keeps.database()

	h.step("the whole cluster is upgraded, with a drain", func(h host) {
		repack(h, "/var/keelson-new")
		h.Run("keelson", "upgrade", "--cluster", "/var/keelson-new", "--drain")
		intact(h)
	})
	h.step("a server gets its data anew", func(h host) {
		keeps.in(h.T).Run("keelson", "repair", "etcd", "--yes")
		intact(h)
	})
	h.step("a server is removed, reset and joined again", func(h host) {
		keeps := keeps.in(h.T)
		h.Run("keelson", "node", "remove", keeps.Name, "--yes", "--force")
		keeps.Run("keelson", "reset", "--yes")
		join(keeps, h)
		keeps.ImportDemo()
		intact(h)
		h.awaitNo("orphaned")
	})
	h.step("a blank host replaces all servers, and a former server and the agent come over", func(h host) {
		blank, agent, keeps := blank.in(h.T), agent.in(h.T), keeps.in(h.T)
		h.Sh("keelson snapshot save --file /var/saved; cp " + dataDir + "/recovery-key /var/key")
		h.copyTo(blank, "/var/saved", "/var/key")
		h.Must(errors.Join(h.Do("cut"), hosts[1].Do("cut")))
		blank.Run("keelson", "snapshot", "restore", "/var/saved", "--recovery-key-file", "/var/key")
		blank.restart("server")
		blank.AwaitHealthy()
		blank.Run("keelson", "snapshot", "confirm", "--yes")
		for _, former := range []host{h, hosts[1], keeps} {
			blank.Run("keelson", "node", "remove", former.Name, "--yes", "--force")
		}
		agent.end("TERM", agent.Status().PID)
		_, err := agent.Start(rig.ServerLog, "keelson", "agent", "--server", blank.URL())
		h.Must(err)
		keeps.Run("keelson", "reset", "--yes")
		join(keeps, blank)
		keeps.ImportDemo()
		intact(blank)
		agent.AwaitHealthy()
		spreadDemo(blank, agent, keeps)
		blank.checkPodsReach(agent, keeps)
	})
	h.step("the last server goes on alone", func(h host) {
		keeps := keeps.in(h.T)
		h.Must(blank.Do("cut"))
		keeps.says("keelson repair quorum")
		keeps.Sh("keelson repair quorum --yes; keelson node remove " + blank.Name + " --yes")
		intact(keeps)
		awaitHealthy(keeps, agent.in(h.T))
	})
}
