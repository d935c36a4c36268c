package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestAddonsFirewalls(t *testing.T) {
	h := addonHosts(t, 1)[0]
	// advice returns the fixes for the firewall that `keelson check` prints.
	advice := func(h host) (fixes []string) {
		var report rig.Status
		h.Must(json.Unmarshal([]byte(h.Exec(nil, "keelson", "check", "-o", "json").Stdout), &report))
		for _, problem := range report.Problems {
			if strings.HasSuffix(problem.Code, "-drop") {
				fixes = append(fixes, problem.Fix)
			}
		}
		return fixes
	}
	const flush = "nft flush ruleset; iptables-legacy -F; iptables-legacy -P FORWARD ACCEPT; "
	for name, c := range map[string]struct {
		rules  string
		chains int
	}{
		"none":            {"iptables-nft -A INPUT -p tcp --dport 23 -j REJECT", 0},
		"Docker":          {"iptables-nft -P FORWARD DROP", 1},
		"legacy iptables": {"iptables-legacy -P FORWARD DROP", 1},
		"Oracle's images": {"for c in INPUT FORWARD; do iptables-nft -A $c -j REJECT --reject-with icmp-host-prohibited; done", 2},
		"nftables":        {"nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in iif lo accept; add rule inet wall in counter drop comment \"last\"'", 1},
	} {
		h.step(name, func(h host) {
			h.Sh("rm -f /etc/keelson/*.sh; " + flush + c.rules)
			fixes := advice(h)
			h.Equal("the closed chains", len(fixes), c.chains)
			h.Sh(strings.Join(fixes, "\n"))
			h.Equal("the advice once it is followed", strings.Join(advice(h), "\n"), "")
			h.Sh(flush + c.rules + `; for script in /etc/keelson/*.sh; do [ ! -e $script ] || sh $script; done`)
			h.Equal("the advice after a boot's scripts", strings.Join(advice(h), "\n"), "")
		})
	}
	h.step("pods work behind an opened firewall", func(h host) {
		h.Sh(flush + "iptables-nft -A INPUT -i lo -j ACCEPT; iptables-nft -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; for c in INPUT FORWARD; do iptables-nft -A $c -j REJECT; done")
		h.Sh(strings.Join(advice(h), "\n"))
		h.StartServer()
		h.AwaitHealthy()
		h.DeployDemo()
	})
}

func TestAddonsOpenRCOnAReadOnlyUsr(t *testing.T) {
	h := addonHosts(t, 1)[0]
	programs, err := os.ReadFile(addon("openrc.tar"))
	h.Must(err)
	h.Pipe(programs, "tar", "-x", "--keep-directory-symlink", "-C", "/")
	h.write("/root/install.sh", string(h.Read("scripts/install.sh")))
	h.write("/etc/keelson/environment", "# the site's proxy\nHTTPS_PROXY=\"http://proxy.invalid:3128/\\$(reboot)\"\n")
	h.Sh(`cp /usr/local/bin/keelson /var/tmp/keelson && cd /var/tmp && sha256sum keelson >keelson.sha256 && umount /usr/local/bin/keelson && rm /usr/local/bin/keelson
rm -rf /etc/init.d/* && mkdir -p /etc/runlevels/default && echo 'rc_cgroup_mode=none' >>/etc/rc.conf`)
	boot := func() {
		h.Sh("mount --rbind /usr /usr && mount -o remount,ro,bind /usr && mkdir -p /run/openrc && touch /run/openrc/softlevel && openrc default >/var/log/openrc.log 2>&1 </dev/null")
	}
	boot()
	h.Contains(h.Sh("sh /root/install.sh --file /var/tmp/keelson 2>&1"), "Installed /opt/bin/keelson", "The node is up")
	keelson := func(args string) string { return h.Sh("/opt/bin/keelson " + args) }
	pidOf := func(name string) string { return h.Sh("pgrep -x " + name) }
	h.Contains(h.Sh(`tr '\0' '\n' </proc/$(pgrep -x containerd)/environ`), "HTTPS_PROXY=http://proxy.invalid:3128/$(reboot)")
	h.Contains(h.Run("rc-update", "show", "default"), "keelson")

	before := pidOf("kube-apiserver")
	h.Sh("rc-service keelson restart >/var/log/openrc.log 2>&1")
	keelson("status --wait")
	h.Equal("the API server after a restart", pidOf("kube-apiserver"), before)
	keelson("stop")
	h.Fails(1, "pgrep", "-x", "kube-apiserver|containerd|supervise-daemo")
	boot()
	keelson("status --wait")
	keelson("uninstall --yes")
	for _, path := range []string{"/opt/bin/keelson", "/etc/init.d/keelson", "/etc/runlevels/default/keelson"} {
		h.Equal(path+" exists", h.exists(path), false)
	}
}
