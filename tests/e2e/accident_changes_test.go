package e2e

import (
	"strings"
	"testing"
	"time"
)

// badFlag is valid as far as the config's check can tell.
const badFlag = "  kubelet: {extraArgs: [--max-pods=many]}\n"

func TestAccidentsInReloads(t *testing.T) {
	accident(t)
	h := newHost(t)
	newDisk(h)
	// A reload writes mostly here, so this has to be a disk that can be filled too.
	h.Sh("mkdir -p /etc/kubernetes; mount -t tmpfs -o size=4m,mode=755 small /etc/kubernetes")
	const base = "  snapshots: {schedule: '@every 10s'}\n  kubelet: {config: {evictionPressureTransitionPeriod: 5s}}\n"
	h.configure(base)
	h.StartServer()
	h.AwaitHealthy()
	intact := h.database()
	savesSnapshots := func(h host) {
		h.T.Helper()
		before := h.Run("ls", dataDir+"/snapshots")
		h.Eventually("another snapshot", func() error { return expect(h.Run("ls", dataDir+"/snapshots") != before, "there is none") })
	}
	try := func(name string, run func(host)) {
		h.try(name, run)
		h.change(base)
	}

	try("the command says what has changed, and status what has not been loaded", func(h host) {
		h.configure(base + "  kubeProxy: {extraArgs: [v=2]}\n")
		h.says("differs from the one that is loaded, in kubeProxy.extraArgs")
		h.Equal("its output", h.Run("keelson", "reload"), "Changed: kubeProxy.extraArgs.\nRestarted: kube-proxy.\n")
		h.Equal("again", h.Run("keelson", "reload"), "Changed: nothing.\nRestarted: nothing.\n")
		h.awaitNo("config-not-loaded")
		h.configure(base + "  clusterDomian: x\n")
		h.Contains(h.Fails(2, "keelson", "reload"), `config.yaml:6: unknown key "clusterDomian"`, "runs on as it was")
	})
	try("a fault in the config or in a drop-in stops no backup", func(h host) {
		const dropIn = "/etc/containerd/conf.d/half.toml"
		h.write(dropIn, "[plugins\n")
		h.Contains(h.Sh("keelson snapshot save --snapshot-dir /var/other 2>&1"), "warning: "+dropIn+":1:", "/var/other/snapshot-")
		h.Run("rm", dropIn)
		h.configure(base + "  clusterDomian: x\n")
		h.Contains(h.Sh(`keelson snapshot verify "$(keelson snapshot save)" 2>&1`), "clusterDomian", "The snapshot is sound")
		h.Contains(h.Fails(2, "keelson", "snapshot", "save", "--snapshot-dir", "/var/other"), "clusterDomian")
		h.Contains(h.Fails(2, "keelson", "snapshot", "prune", "--yes"), "clusterDomian")
	})
	try("a flag that the kubelet refuses is taken back, also after a restart", func(h host) {
		h.configure(badFlag)
		h.reload()
		h.says("was taken back", "failed to parse kubelet flag")
		h.AwaitHealthy()
		h.Contains(h.Fails(1, "keelson", "reload"), "kubelet.extraArgs", "was taken back", "failed to parse kubelet flag")
		h.Equal("healthy when the command returns", h.Status().Healthy, true)
		h.end("KILL", h.Status().PID)
		h.restart("server")
		h.AwaitHealthy()
		h.says("was taken back")
	})
	try("so is one that the API server refuses, at a start", func(h host) {
		h.Run("keelson", "stop")
		h.configure(base + "  apiServer: {extraArgs: [--event-ttl=long]}\n")
		h.restart("server")
		h.AwaitHealthy()
		h.says("the change of apiServer.extraArgs was taken back")
	})
	try("a flag that does not exist keeps no node down that has worked", func(h host) {
		h.Run("keelson", "stop")
		h.configure(strings.Replace(base, "kubelet: {", "kubelet: {extraArgs: [max-pod=200], ", 1))
		h.restart("server")
		h.AwaitHealthy()
		h.says("did you mean --max-pods?")
	})
	try("a reload on a full disk is tried again", func(h host) {
		h.configure(base + "  nodeLabels: {tried: again}\n  tlsSANs: [api.example]\n")
		free := h.fill(0)
		h.Sh("cat /dev/zero >/etc/kubernetes/filler 2>/dev/null || :")
		h.reload()
		h.says("/etc/kubernetes/pki/", "no space left on device")
		free()
		h.Run("rm", "/etc/kubernetes/filler")
		h.shows("tried=again", "nodes", "--show-labels")
		h.Prints("api.example", "sh", "-c", "sed '1d;/END/,$d' /etc/kubernetes/pki/apiserver.crt | base64 -d")
		h.AwaitHealthy()
		h.write(manifestsDir+"after.yaml", configMap("after", "x"))
		h.saysWord("after", "x")
		savesSnapshots(h)
	})
	try("so is a renewal that cannot write", func(h host) {
		before := h.file("/etc/kubernetes/pki/apiserver.crt")
		h.Sh("mount --bind -o ro /etc/kubernetes/pki /etc/kubernetes/pki")
		h.Exec(nil, "keelson", "cert", "rotate", "--timeout", "15s")
		h.Run("umount", "-l", "/etc/kubernetes/pki")
		h.Eventually("the renewal", func() error { return expect(h.file("/etc/kubernetes/pki/apiserver.crt") != before, "it has not come") })
		h.AwaitHealthy()
	})
	try("snapshots go on while the node waits for its DNS", func(h host) {
		h.configure(base + "  stacks: {coredns: {patches: [{kind: Deployment, metadata: {name: coredns}, spec: {replicas: 0}}]}}\n")
		h.reload()
		h.awaitGone("-n", "kube-system", "pods", "-l", "k8s-app=kube-dns")
		h.end("KILL", h.Status().PID)
		h.restart("server")
		time.Sleep(15 * time.Second)
		h.Equal("the phase", h.Status().Phase, "starting")
		savesSnapshots(h)
		h.configure(base + "  stacks: {coredns: {values: {replicas: 1}}}\n")
		h.reload()
		h.AwaitHealthy()
	})
	h.try("a kubeconfig that cannot be written keeps no node down", func(h host) {
		h.Run("keelson", "stop")
		h.configure(base + "  kubeconfig: {path: /etc/hosts/kubeconfig}\n")
		h.restart("server")
		h.AwaitHealthy()
		h.Contains(strings.Join(h.problems("optional-file"), ""), "/etc/hosts")
		intact(h)
	})
}

func TestAccidentsInClusterWideChanges(t *testing.T) {
	accident(t)
	hosts := newCluster(t, 3, 0, 0)
	for i := range hosts {
		hosts[i].Patience = 5 * time.Minute
	}
	h := hosts[0]
	h.awaitVoters(3)

	h.try("a server does not restart by itself while the quorum needs it", func(h host) {
		all := h.within(hosts)
		h.Must(all[2].Do("partition"))
		defer func() { h.Must(all[2].Do("heal")); awaitHealthy(all...) }()
		h.Eventually("the loss to show", func() error { return expect(h.Status().Etcd.Healthy == 2, "it does not") })
		before := h.Identities()
		h.Exec(nil, "keelson", "cert", "rotate", "--timeout", "20s")
		h.Restarted(before)
		h.says("the cluster would lose its quorum, since it is without host3")
	})
	h.awaitNo("renewal-waiting")
	h.try("a change halts at the first server that it breaks", func(h host) {
		const auditLog = "/var/log/kubernetes/audit/audit.log"
		all := h.within(hosts)
		before := map[string]map[string]string{}
		for _, other := range all[1:] {
			other.Run("mkdir", "-p", auditLog)
			before[other.Name] = other.Identities()
		}
		h.change("  profile: cis\n")
		h.says("and goes to no other node")
		broken, spared := all[1], all[2]
		if len(broken.problems("config-taken-back")) == 0 {
			broken, spared = spared, broken
		}
		broken.says("the change of profile was taken back", "is a directory")
		awaitHealthy(all...)
		time.Sleep(100 * time.Second)
		spared.Restarted(before[spared.Name])
		for _, other := range all[1:] {
			other.Run("rmdir", auditLog)
		}
		broken.Run("keelson", "reload")
		spared.says("profile cis")
		awaitHealthy(all...)
		h.awaitNo("settings-halted")
	})
}
