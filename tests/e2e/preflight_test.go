package e2e

import (
	"net"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestPreflightReportsEverythingAndWritesNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.InstallDemo()
	var listener net.Listener
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:2379"); return err }))
	defer listener.Close()
	h.Sh(`rm "$(command -v nft)"; mount -t tmpfs none /proc/sys/net/bridge; ip addr add 10.42.7.1/24 dev eth0; ip route add 10.43.9.0/24 via 10.99.0.1`)
	// The entering helper needs the real cgroups, so they are hidden from the command alone.
	withoutMemory := []string{"unshare", "--mount", "sh", "-ec", `
		if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
			echo cpuset cpu pids >/run/controllers; mount --bind /run/controllers /sys/fs/cgroup/cgroup.controllers
		else umount /sys/fs/cgroup/memory; fi; exec keelson "$0"`}

	for _, command := range []string{"check", "server"} {
		h.Contains(h.Fails(1, append(withoutMemory, command)...),
			"the memory cgroup controller is off", "cgroup_enable=memory",
			"port 2379, which etcd needs, is taken",
			"the program nft is missing", "install the package nftables",
			"the kernel lacks br_netfilter", "modprobe br_netfilter",
			"podCIDR 10.42.0.0/16 overlaps the host's network 10.42.7.0/24 on eth0",
			"serviceCIDR 10.43.0.0/16 overlaps the host's network 10.43.9.0/24 on eth0")
		h.wroteNothing()
	}
	h.Contains(h.Fails(1, "keelson", "check", "-o", "json"), `"passed": false`, `"code": "port-taken"`)
}

func TestPreflightLeavesOthersAlone(t *testing.T) {
	t.Parallel()
	h := newHost(t)

	h.step("another distribution's files", func(h host) {
		h.write("/etc/kubernetes/admin.conf", "theirs")
		h.write("/var/lib/kubelet/pods/volume", "theirs")
		h.Contains(h.Fails(1, "keelson", "server"), "another Kubernetes has files on this host: /etc/kubernetes/admin.conf, /var/lib/kubelet/pods")
		h.Run("keelson", "reset", "--yes")
		h.Equal("their files", h.Sh("cat /etc/kubernetes/* /var/lib/kubelet/pods/volume"), "theirstheirs")
		h.Sh("rm -r /etc/kubernetes /var/lib/kubelet")
	})
	h.step("a data directory with somebody's files", func(h host) {
		h.write("/var/lib/shared/bin/tool", "theirs")
		h.Contains(h.Fails(1, "keelson", "server", "--data-dir", "/var/lib/shared"), "holds /var/lib/shared/bin")
	})
	h.step("firewalls", func(h host) {
		h.InstallDemo()
		h.write("/etc/ufw/ufw.conf", "ENABLED=yes\n")
		// Stand-ins that have the names of the daemons.
		h.Sh("cp /bin/sleep /tmp/firewalld; cp /bin/sleep /tmp/NetworkManager")
		for _, daemon := range []string{"/tmp/firewalld", "/tmp/NetworkManager"} {
			_, err := h.Start(rig.ServerLog, daemon, "1000")
			h.Must(err)
		}
		h.Contains(h.Run("keelson", "check"), "--add-source=10.42.0.0/16", "ufw allow 6443/tcp", "interface-name:keelson0", "This host can run a server.")

		h.write("/etc/ufw/ufw.conf", "ENABLED=no\n")
		h.Run("nft", "add table ip filter; add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }")
		out := h.Run("keelson", "check")
		h.Contains(out, "iptables -I FORWARD -s 10.42.0.0/16 -j ACCEPT", "iptables -I FORWARD -d 10.42.0.0/16 -j ACCEPT")
		h.Lacks(out, "ufw")
	})
	h.step("a wrong config", func(h host) {
		bomb := "a: &a [x, x, x, x, x, x, x, x, x]\n"
		for level := 'b'; level <= 'k'; level++ {
			bomb += string(level) + ": &" + string(level) + " [" + strings.Repeat("*"+string(level-1)+", ", 8) + "*" + string(level-1) + "]\n"
		}
		for content, message := range map[string]string{
			"apiVersion: keelson.dev/v1\nkind: Config\nspec:\n  nodeNmae: a\n": `/etc/keelson/config.yaml:4: unknown key "nodeNmae"; did you mean "nodeName"?`,
			strings.Repeat("# padding\n", 110_000):                             "1 MiB",
			bomb:                                                               "alias",
		} {
			h.write("/etc/keelson/config.yaml", content)
			h.Contains(h.Fails(2, "keelson", "server"), message)
			h.Contains(h.Fails(2, "keelson", "config", "validate"), message)
		}
		h.wroteNothing()
	})
}
