package guest

import (
	"errors"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	vip      = "10.0.2.100"
	vipLines = "  vip: {image: 'localhost/kube-vip:absent', address: " + vip + "}\n"
)

func TestService(t *testing.T) {
	g := newGuest(t, withAppArmor)
	clean, install := g.traces(), g.publish()
	g.configure(vipLines)
	g.Sh("echo HTTPS_PROXY=http://proxy.invalid:3128 >/etc/keelson/environment")

	g.step("the script gives a running, enabled service", func(g guest) {
		g.Contains(g.Sh(install), "The node is up")
		g.Equal("the unit", g.unit("ActiveState")+" "+g.unit("UnitFileState"), "active enabled")
		g.Equal("systemd's complaints", g.Sh("systemd-analyze verify keelson.service keelson-shutdown.service 2>&1 | grep -v world-inaccessible || :"), "")
		g.Contains(g.Run("cat", "/var/lib/keelson/node.json"), `"cgroupDriver": "systemd"`)
		g.Contains(g.Sh("tr '\\0' '\\n' </proc/$(pgrep -x containerd)/environ"), "HTTPS_PROXY=http://proxy.invalid:3128")
		g.DeployWorkloads()
		g.apply([]byte(lastWords))
		g.apply(claimant("keeper"))
		g.CheckWorkloads(g.Node)
		g.Contains(g.Kubectl("exec", "exposed", "--", "/demo", "cat", "/sys/fs/cgroup/memory.max"), "67108864")
		g.Prints("began", "cat", "/srv/last-words/record")
		g.awaitPod("keeper")
		g.Kubectl("exec", "keeper", "--", "/demo", "stamp", "/claim/kept")
	})
	g.step("AppArmor and seccomp confine a pod", func(g guest) {
		g.Contains(g.Run(rig.InClient("cat", "/proc/1/attr/current")...), "cri-containerd.apparmor.d (enforce)")
		g.Contains(g.Run(rig.InClient("cat", "/proc/1/status")...), "Seccomp:\t2")
	})
	g.step("the journal has the logs, with fields", func(g guest) {
		journal := func(matches ...string) string {
			return g.Run(append([]string{"journalctl", "-u", "keelson", "-o", "cat", "-n", "3"}, matches...)...)
		}
		g.Contains(journal("KEELSON_STEP=cluster DNS"), "cluster DNS", "took")
		g.Contains(journal("KEELSON_PROBLEM=no-upstream-dns", "PRIORITY=4"), "warning:")
		g.Contains(journal("KEELSON_COMPONENT=etcd", "PRIORITY=6"), `"level":"info"`)
		g.Contains(journal("SYSLOG_IDENTIFIER=kubelet"), ".go:")
	})
	g.Kubectl("-n", "kube-system", "rollout", "status", "deployment/metrics-server")
	before := g.running()
	same := func(g guest) {
		g.T.Helper()
		g.awaitUnit()
		g.Equal("what runs", g.running(), before)
	}

	g.step("a restart keeps every container", func(g guest) {
		pid := g.unit("MainPID")
		g.Run("systemctl", "restart", "keelson")
		g.Equal("a new supervisor", g.unit("MainPID") != pid, true)
		g.Contains(g.Run("readlink", "/proc/"+g.unit("MainPID")+"/exe"), "/var/lib/keelson/versions/")
		same(g)
	})
	g.step("the script again changes nothing", func(g guest) {
		const sums = "find /etc/keelson /etc/systemd/system/keelson* -type f | sort | xargs sha256sum"
		files := g.Sh(sums)
		g.Sh(install)
		g.Equal("the files", g.Sh(sums), files)
		g.Contains(g.Fails(2, "keelson", "service", "install", "--role", "agent"), "is a server already")
		same(g)
	})
	g.step("a reload takes a change, and fails on a wrong config", func(g guest) {
		g.configure(vipLines + "  nodeLabels: {rack: r7}\n")
		g.Run("systemctl", "reload", "keelson")
		g.Prints("r7", "keelson", "kubectl", "get", "node", "guest", "-o", "jsonpath={.metadata.labels.rack}")
		g.awaitUnit()
		g.configure(vipLines + "  nodeLables: {}\n")
		g.Fails(1, "systemctl", "reload", "keelson")
		g.Prints("nodeLables", "journalctl", "-o", "cat", "KEELSON_PROBLEM=reload-failed")
		same(g)
	})
	g.step("a wrong config is not started again and again", func(g guest) {
		g.Fails(1, "systemctl", "restart", "keelson")
		g.Run("sleep", "12")
		g.Equal("the unit", g.unit("SubState")+" "+g.unit("ExecMainStatus")+" "+g.unit("NRestarts"), "failed 2 0")
		g.Contains(g.Run("journalctl", "-u", "keelson", "-p", "err", "-t", "keelson", "-n", "3"), `did you mean "nodeLabels"`)
		g.configure(vipLines)
		g.Run("systemctl", "start", "keelson")
		same(g)
	})
	g.step("the watchdog restarts a hung supervisor, and systemd one that has crashed", func(g guest) {
		for _, signal := range []string{"STOP", "ABRT"} {
			pid := g.unit("MainPID")
			g.Run("kill", "-"+signal, pid)
			g.Eventually("another supervisor", func() error {
				if now := g.unit("MainPID"); now == pid || now == "0" {
					return errors.New("the unit is " + g.unit("SubState"))
				}
				return nil
			})
			same(g)
		}
		g.Contains(g.Run("journalctl", "-t", "systemd", "-u", "keelson"), "Watchdog timeout")
	})
	g.step("the node outlasts an installed file that is broken", func(g guest) {
		g.Sh("mv /usr/local/bin/keelson /root/whole; head -c 1000000 /root/whole >/usr/local/bin/keelson; chmod 755 /usr/local/bin/keelson; systemctl restart keelson")
		g.Contains(g.Run("/root/whole", "status"), "/usr/local/bin/keelson: this binary has no payload")
		g.Sh("mv /root/whole /usr/local/bin/keelson")
		same(g)
	})
	g.step("the installed file repairs a committed build that is damaged", func(g guest) {
		g.Sh("cd -P /var/lib/keelson/versions/*/; head -c -1000 keelson >cut; chmod 755 cut; mv cut keelson; systemctl restart keelson")
		g.Contains(g.Run("journalctl", "-u", "keelson", "-g", "in its place"), "starting /usr/local/bin/keelson")
		g.Run("cmp", "/usr/local/bin/keelson", "/var/lib/keelson/bin/keelson")
		same(g)
	})

	shutDown := func(g guest, verb string) {
		g.T.Helper()
		record := g.Run("cat", "/srv/last-words/record")
		console := g.cycle(verb)
		g.Contains(console, "reboot: ")
		g.Lacks(console+g.Run("journalctl", "-b", "-1", "-t", "systemd", "-t", "systemd-shutdown", "-n", "400"), "timed out", "Waiting for process", "Failed unmounting")
		g.Equal("the pod has ended in good order", strings.HasPrefix(g.Run("cat", "/srv/last-words/record"), record+"hook\nended\n"), true)
	}
	g.step("after a reboot the pods answer again", func(g guest) {
		shutDown(g, "reboot")
		g.awaitUnit()
		g.AwaitDemo()
		g.Prints("Hello from exposed", rig.Demo, "get", "http://"+g.Address+":8081")
		g.Prints("began\nhook\nended\nbegan\n", "cat", "/srv/last-words/record")
	})
	g.step("poweroff ends the pods in good order, also when the unit has failed", func(g guest) {
		g.configure("  wrong: key\n")
		g.Fails(1, "systemctl", "restart", "keelson")
		g.configure(vipLines)
		shutDown(g, "poweroff")
		g.awaitUnit()
		g.Prints("began\nhook\nended\nbegan\nhook\nended\nbegan\n", "cat", "/srv/last-words/record")
	})
	g.step("a stop ends the node and releases the virtual IP", func(g guest) {
		g.Run("ip", "address", "add", vip+"/32", "dev", "eth0", "preferred_lft", "0") // as kube-vip would
		g.Run("systemctl", "stop", "keelson")
		g.Lacks(g.Sh("ip address; ps -eo comm"), vip, "containerd", "kube", "etcd", "demo")
		g.Contains(g.Run("tail", "-n", "1", "/srv/last-words/record"), "ended")
	})
	g.step("uninstall leaves nothing of ours, and all else", func(g guest) { uninstall(g, clean) })
}

// uninstall has a pod's mounts of a host directory and of a dead NFS server in the way, and another runtime at work.
func uninstall(g guest, clean string) {
	const volumes = "/var/lib/kubelet/plugins/x" // the kubelet would delete an unknown pod's directory
	g.Run("systemctl", "--no-block", "start", "keelson")
	g.Prints("demo", "ps", "-eo", "comm")
	g.Sh(`mkdir -p /srv/export /srv/precious /srv/root ` + volumes + `/nfs ` + volumes + `/bound
		echo mine >/srv/precious/file; mount --bind /srv/precious ` + volumes + `/bound; ln -s /srv/precious ` + volumes + `/linked
		echo '/srv/export 127.0.0.1(rw,no_root_squash,fsid=0,no_subtree_check)' >/etc/exports
		printf '[nfsd]\nvers3=n\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf
		systemctl start nfs-server; mount -t nfs4 127.0.0.1:/ ` + volumes + `/nfs; echo theirs >` + volumes + `/nfs/file
		cp /usr/bin/busybox /srv/root
		podman run -d --name other --network none --rootfs /srv/root /busybox sleep 999999
		nft 'add table ip theirs; add chain ip theirs in { type filter hook input priority 0; }; add rule ip theirs in tcp dport 2049 drop'`)
	g.Equal("the server is dead", g.Exec(nil, "timeout", "-s", "KILL", "5", "stat", "-f", volumes+"/nfs").Code != 0, true)
	g.Contains(g.Fails(2, "keelson", "uninstall"), "--yes")
	g.Contains(g.Sh("cp /usr/local/bin/keelson /root; keelson uninstall --yes 2>&1"), "volumes in /var/lib/keelson/volumes are kept", "Keelson is uninstalled.")

	g.Equal("what is kept", g.Sh(`cat /srv/precious/file /srv/export/file; ls /var/lib/keelson/volumes/*/; ls /etc/keelson; nft list tables; podman ps --format '{{.Names}}'`),
		"mine\ntheirs\nkept\nconfig.yaml\nenvironment\nrole\ntable ip theirs\nother\n")
	g.Sh("nft delete table ip theirs; podman rm -f -t 0 other; systemctl stop nfs-server proc-fs-nfsd.mount rpc_pipefs.target '*rpc_pipefs.mount'")
	g.Equal("the host", g.traces(), clean)
	list := func() string {
		return g.Sh(`find /etc /run /usr/local /var/lib /var/log -maxdepth 3 \( -name '*keelson*' -o -name 'kube*' \) -prune -print | sort | xargs`)
	}
	g.Equal("our files", list(), "/etc/keelson /var/lib/keelson\n")
	g.Run("/root/keelson", "uninstall", "--yes", "--purge")
	g.Equal("our files after a purge", list(), "\n")
}
