package e2e

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"
)

// copyTo copies a file to another host.
func (h host) copyTo(other host, paths ...string) {
	h.T.Helper()
	for _, path := range paths {
		other.write(path, h.file(path))
	}
}

// restoreCopy has a blank host restore a server's snapshot while it is cut off, and start.
func restoreCopy(of, blank host, path string) {
	of.T.Helper()
	of.Run("cp", dataDir+"/recovery-key", "/var/key")
	of.copyTo(blank, path, "/var/key")
	of.Must(blank.Do("partition"))
	blank.Run("keelson", "snapshot", "restore", path, "--recovery-key-file", "/var/key")
	blank.restart("server")
	blank.Prints("ok", "keelson", "kubectl", "get", "--raw", "/readyz")
}

// countCalls returns how many packets a host has since sent to others.
func (h host) countCalls(others ...host) (sent func() string) {
	var addresses []string
	for _, other := range others {
		addresses = append(addresses, other.Node.Address)
	}
	h.Pipe([]byte("table ip calls { chain out { type filter hook postrouting priority 500; ip daddr {"+strings.Join(addresses, ",")+"} counter; }; }"), "nft", "-f", "-")
	return func() string { return strings.TrimSpace(h.Sh(`nft list table ip calls | grep -o 'packets [0-9]*'`)) }
}

func TestAccidentsWithCopies(t *testing.T) {
	accident(t)
	hosts := newHosts(t, 4)
	dumpOthers(hosts)
	h := hosts[0]
	h.configure("  vip: {image: 'localhost/kube-vip:absent', address: " + vipAddress + "}\n")
	form(hosts[:2], 1)
	h.mark("saved")
	h.Run("keelson", "snapshot", "save", "--file", "/var/saved")
	h.mark("since")
	const kubeVIP = "/etc/kubernetes/manifests/kube-vip.yaml"

	h.try("a rehearsal gets a route to production", func(h host) {
		copied := hosts[2].in(h.T)
		sent := copied.countCalls(hosts[:2]...)
		restoreCopy(h, copied, "/var/saved")
		h.Must(copied.Do("heal"))
		time.Sleep(30 * time.Second)
		h.hasMarks("saved", "since")
		copied.AwaitHealthy()
		copied.hasMarks("saved")
		copied.says("it is a cluster of its own")
		h.Equal("what it has sent there", sent(), "packets 0")
		h.Equal("it runs kube-vip", copied.exists(kubeVIP), false)
		h.Contains(copied.Fails(1, "keelson", "snapshot", "confirm", "--yes"), "the former cluster still runs")
	})
	h.try("a copy of a server's disk is started, and repaired", func(h host) {
		clone := hosts[3].in(h.T)
		h.Run("keelson", "stop")
		h.Sh("tar -C / -cf /var/disk.tar --exclude containerd --exclude versions var/lib/keelson etc/kubernetes etc/keelson")
		h.restart("server")
		h.AwaitHealthy()
		h.copyTo(clone, "/var/disk.tar")
		clone.Sh("tar -C / -xf /var/disk.tar")
		clone.restart("server")
		clone.says("a copy of the disk of host1, which still runs")
		h.Contains(clone.Fails(2, "keelson", "repair", "quorum"), "a cluster of its own")
		clone.Run("keelson", "repair", "quorum", "--yes")
		clone.AwaitHealthy()
		clone.mark("clone")
		time.Sleep(15 * time.Second)
		h.hasMarks("saved", "since")
		hosts[1].in(h.T).AwaitHealthy()
		h.Must(clone.Do("cut"))
	})
	h.try("once production is gone, a person lets the copy take its address", func(h host) {
		copied := hosts[2].in(h.T)
		h.Run("keelson", "stop")
		copied.Run("keelson", "snapshot", "confirm", "--yes")
		copied.Eventually("kube-vip", func() error { return expect(copied.exists(kubeVIP), "it has no pod") })
		copied.awaitNo("restored-copy")
	})
}

func TestAccidentsInRestores(t *testing.T) {
	accident(t)
	hosts := newCluster(t, 3, 1, 0)
	for i := range hosts {
		hosts[i].Patience = 5 * time.Minute
	}
	h, servers := hosts[0], hosts[:3]
	h.awaitVoters(3)
	h.mark("saved")
	h.Run("keelson", "snapshot", "save", "--file", "/var/saved")
	together := func(h host, marks ...string) {
		h.T.Helper()
		for _, server := range h.within(servers) {
			server.awaitVoters(3)
		}
		awaitHealthy(h.within(hosts)...)
		for _, server := range h.within(servers) {
			server.hasMarks(marks...)
			server.awaitNo("restore-refused")
		}
	}

	h.step("a server that is only cut off repairs the quorum", func(h host) {
		all := h.within(hosts)
		lone := all[2]
		spreadDemo(h, all[3])
		h.Must(lone.Do("partition"))
		lone.says("keelson repair quorum")
		lone.Run("keelson", "repair", "quorum", "--yes")
		lone.mark("alone")
		h.mark("majority")
		h.Must(lone.Do("heal"))
		time.Sleep(20 * time.Second)
		h.hasMarks("saved", "majority")
		h.says("host3 runs a restored cluster", "keelson repair etcd --from "+h.Node.Address+"` on host3")
		lone.says("does not follow this cluster's restore")

		// Without a quorum, and with nothing to commit, a server still refuses.
		h.Must(errors.Join(h.Do("cut"), all[1].Do("cut"), h.box.Up()))
		h.restart("server")
		time.Sleep(20 * time.Second)
		all[1].restart("server")
		awaitHealthy(h, all[1], all[3])
		h.hasMarks("saved", "majority")

		lone.Run("keelson", "repair", "etcd", "--from", h.Node.Address, "--yes")
		together(h, "saved", "majority")
		// Its kubelet, proxy and pod network hear of what is new.
		spreadDemo(h, lone)
		h.checkPodsReach(lone, all[3])
	})
	h.step("a restore that waits for a start is called off", func(h host) {
		h.Run("keelson", "stop")
		h.Run("keelson", "snapshot", "restore", "/var/saved", "--yes")
		h.Contains(h.Fails(1, "keelson", "snapshot", "restore", "/var/saved", "--yes"), "a restore or repair is under way on this host")
		hosts[1].in(h.T).says("a restore was requested on host1")
		h.Run("keelson", "repair", "cancel")
		h.restart("server")
		together(h, "saved", "majority")
		h.awaitNo("restore-pending")
	})
	h.step("every server restores at once", func(h host) {
		all := h.within(servers)
		atOnce := func(run func(host)) {
			var running sync.WaitGroup
			for _, server := range all {
				running.Go(func() { run(server) })
			}
			running.Wait()
		}
		h.copyTo(all[1], "/var/saved")
		h.copyTo(all[2], "/var/saved")
		atOnce(func(server host) { server.Run("keelson", "stop") })
		atOnce(func(server host) { server.Run("keelson", "snapshot", "restore", "/var/saved", "--yes") })
		atOnce(func(server host) { server.restart("server") })
		together(h, "saved")
	})
	h.step("the data that was set aside comes back", func(h host) {
		aside := strings.Fields(h.Sh("ls -d " + dataDir + "/etcd/set-aside-*"))[0]
		h.Run("keelson", "snapshot", "restore", aside, "--yes")
		together(h, "saved", "majority")
	})
}

func TestAccidentsInResets(t *testing.T) {
	accident(t)
	h := newHost(t)
	h.StartServer()
	h.AwaitHealthy()
	intact := h.database()
	h.Run("keelson", "snapshot", "save", "--file", "/var/saved")
	h.Contains(h.Fails(2, "keelson", "reset", "--purge"), "--yes")
	h.try("--purge names the key", func(h host) { h.Contains(h.Fails(2, "keelson", "reset", "--purge"), dataDir+"/recovery-key") })
	h.step("a snapshot in a file outlives a reset", func(h host) {
		h.Run("keelson", "reset", "--yes")
		h.Run("keelson", "snapshot", "restore", "/var/saved")
		h.restart("server")
		h.AwaitHealthy()
		h.ImportDemo()
		intact(h)
		h.awaitNo("orphaned")
	})
}
