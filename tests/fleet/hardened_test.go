package fleet

import (
	"strings"
	"testing"
)

// harden gives sshd the settings that hardening guides advise.
func (h host) harden() {
	h.stopSSH()
	h.Sh(`printf '%s\n' 'MaxSessions 2' 'MaxAuthTries 3' 'AllowTcpForwarding no' 'AllowAgentForwarding no' 'ClientAliveInterval 15' 'Compression no' 'Banner /etc/issue.net' >>/etc/ssh/sshd_config`)
	h.startSSH()
}

// wrongTries counts those that pam_faillock has noted, and forgets them.
func (s site) wrongTries(user string) (count int) {
	for _, h := range s.hosts {
		count += strings.Count(h.Sh("faillock --user "+user+"; faillock --user "+user+" --reset"), " V\n")
	}
	return count
}

func TestHardenedHosts(t *testing.T) {
	s := newSite(t, 3)
	for _, h := range s.hosts {
		h.harden()
		h.addUser("asked", "the right one")
		h.write("/etc/pam.d/sudo", "auth required pam_faillock.so preauth\nauth sufficient pam_unix.so\nauth [default=die] pam_faillock.so authfail\n"+
			"account required pam_unix.so\nsession required pam_permit.so\n")
	}
	const right = "binary: {file: keelson-now}\nsmokeTest: false\nssh: {user: asked, sudoPassword: the right one}\n"
	hosts := []string{"1 server", "2 agent", "3 agent"}

	s.step("a wrong password is tried once, on one host", func(s site) {
		s.describe(strings.Replace(right, "the right one", "a wrong one", 1), hosts...)
		s.refused("--accept-new-host-keys", "sudo has not accepted the password", "the password for sudo is not tried")
		s.Equal("the wrong tries", s.wrongTries("asked"), 1)
		s.describe(right, hosts...)
		s.fleet(0, "check")
		s.Equal("the wrong tries", s.wrongTries("asked"), 0)
	})
	s.step("requiretty is named, and status shows the other hosts", func(s site) {
		s.Must(s.hosts[1].box.Put("/etc/sudoers.d/tty", []byte("Defaults requiretty\n"), 0o440))
		s.refused("", "sudo has requiretty", "Defaults:asked !requiretty")
		s.Equal("the hosts", s.states(1), "blank, unreachable, blank")
		s.Must(s.hosts[1].box.Put("/etc/sudoers.d/tty", []byte("Defaults requiretty\nDefaults:asked !requiretty\n"), 0o440))
		s.fleet(0, "check")
	})
	s.step("a bastion that does not forward is named", func(s site) {
		s.describe(right, "1 server", "2 agent, ssh: {bastion: root@10.99.0.11}")
		s.refused("", "its bastion does not forward", "AllowTcpForwarding")
	})
	s.step("on a slow link an upload is compressed, shows its progress, and goes on where it was cut", func(s site) {
		s.Sh("head -c 60M /dev/urandom | basenc --base16 >" + desk + "large")
		// A hook that fails ends the run before a node is installed.
		s.describe(right+"files: [{source: large, target: /srv/large}]\nhooks: {apply: {before: [exit 1]}}", "1 server")
		s.hosts[0].Run("nft", "add table ip slow; add chain ip slow in { type filter hook input priority 0; }; add rule ip slow in tcp dport 22 limit rate over 8 mbytes/second drop")
		r := s.startApply()
		reports := 0
		r.until(func(e event) bool {
			if e.State == "progress" {
				reports++
			}
			return reports == 2
		})
		r.signal("KILL")
		s.Contains(r.wait().Message, " of 121 MiB")
		s.hosts[0].Fails(1, "test", "-e", "/srv/large")
		s.Contains(s.fleet(1, "apply").String(), "going on from ", "new, compressed", "hook 1 before apply: failed")
		s.Equal("the file", s.hosts[0].Sh("sha256sum </srv/large; ls -A /srv | grep -c keelson || :"), s.Sh("sha256sum <"+desk+"large")+"0\n")
	})
}
