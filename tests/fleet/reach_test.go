package fleet

import (
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// addUser makes one who may use sudo: with this password, or if it is empty without.
func (h host) addUser(name, password string) {
	h.Run("useradd", "--create-home", "--password", "*", name)
	rule := " ALL=(ALL) NOPASSWD: ALL\n"
	if password != "" {
		rule = " ALL=(ALL) ALL\n"
		h.Pipe([]byte(name+":"+password+"\n"), "chpasswd")
	}
	h.Must(h.box.Put("/etc/sudoers.d/"+name, []byte(name+rule), 0o440))
}

// refused checks that an apply fails with these words, and has changed nothing.
func (s site) refused(flags string, words ...string) {
	s.T.Helper()
	all := s.fleet(1, "apply", strings.Fields(flags)...)
	s.Contains(all.String(), words...)
	s.Equal("the changes", strings.Join(all.changes(), "; "), "")
}

func TestReachingHosts(t *testing.T) {
	s := newSite(t, 3)
	const spec = "binary: {file: keelson-now}\n"
	servers := []string{"1 server", "2 server", "3 server"}
	s.describe(spec, servers...)

	s.step("an unknown host key is refused until it is accepted, and a changed one even then", func(s site) {
		s.refused("", "the host key of 10.99.0.11 is not known: SHA256:", "--accept-new-host-keys")
		s.fleet(0, "check", "--accept-new-host-keys")
		s.Run("ssh", "-o", "StrictHostKeyChecking=yes", s.hosts[1].Address, "true")
		pinned := strings.TrimSpace(s.hosts[1].Run("cat", "/etc/ssh/ssh_host_ed25519_key.pub"))
		s.hosts[1].stopSSH()
		s.hosts[1].newHostKey()
		s.hosts[1].startSSH()
		s.refused("--accept-new-host-keys --force", "10.99.0.12: log in: failed", "the host key of 10.99.0.12 has changed", "ssh-keygen -f")
		s.Run("ssh-keygen", "-R", s.hosts[1].Address)
		s.describe(spec, "1 server", "2 server, ssh: {hostKey: "+pinned+"}")
		s.refused("--accept-new-host-keys", "has changed", "ssh.hostKey")
		s.describe(spec, servers...)
		s.fleet(0, "check", "--accept-new-host-keys")
	})
	s.step("with a server unreachable, nothing is initialized", func(s site) {
		s.hosts[2].stopSSH()
		s.refused("--force", "10.99.0.13: log in: retry", "10.99.0.13: log in: unreachable")
		s.refused("--force --limit 10.99.0.11", "no cluster is started while a server that may hold one does not answer: 10.99.0.13")
		s.Equal("the hosts", s.states(1), "blank, blank, unreachable")
		s.hosts[2].startSSH()
		s.hosts[0].isBlank()
	})
	s.step("hosts that cannot be told apart are refused", func(s site) {
		s.describe(spec, "1 server", "2 agent, name: host1")
		s.refused("", "its node's name, host1, is also that of 10.99.0.11")
		s.describe(spec, "1 server", "2 agent, internalAddress: 10.99.0.77")
		s.refused("", `cluster.yaml:8: "10.99.0.77" is not an address of its network interfaces`)
		s.describe(spec, "1 server", "1 agent, ssh: {port: 2222}")
		s.refused("--accept-new-host-keys", "it is the same machine as another host")
		s.describe(spec, servers...)
		own := s.hosts[1].Run("cat", "/etc/machine-id")
		s.hosts[1].Pipe([]byte(s.hosts[0].Run("cat", "/etc/machine-id")), "tee", "/etc/machine-id")
		s.refused("", "its machine id is also that of 10.99.0.11")
		s.hosts[1].Pipe([]byte(own), "tee", "/etc/machine-id")
	})
	s.step("a clock that is off is refused", func(s site) {
		// Hosts share the kernel's clock, so this one's date lies.
		s.Must(s.hosts[1].box.Put("/usr/local/sbin/date", []byte("#!/bin/sh\nexec /bin/date -d '+5 minutes' \"$@\"\n"), 0o755))
		s.refused("", "10.99.0.12: compare clocks: failed", "set the clocks")
		s.hosts[1].Run("rm", "/usr/local/sbin/date")
	})
	s.step("a bastion, the SSH config, the agent and sudo", func(s site) {
		s.hosts[1].addUser("free", "")
		s.hosts[2].addUser("asked", "a word")
		for _, h := range s.hosts[1:] {
			h.Run("nft", "add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in ip saddr "+s.Address+" tcp dport {22, 2222} reject")
		}
		s.write("/root/.ssh/config", "Host 10.99.0.12\n  User free\n  Port 2222\n  ProxyJump gate\nHost gate\n  HostName 10.99.0.11\n")
		s.describe(spec, "1 server", "2 agent", "3 agent, ssh: {user: asked, bastion: root@10.99.0.11}")
		s.refused("--accept-new-host-keys", "10.99.0.12: log in: ok", "10.99.0.13: log in: failed", "a password is required", "ssh.sudoPassword")
		s.describe(spec, "1 server", "2 agent", "3 agent, ssh: {user: asked, bastion: root@10.99.0.11, sudoPassword: a word}")
		s.fleet(0, "check")
		s.Run("mv", "/root/.ssh/id_ed25519", "/root/elsewhere")
		s.refused("", "accepts none of the keys")
		s.Contains(s.Run("ssh-agent", "sh", "-ec", "ssh-add /root/elsewhere; "+tool+" check -f "+file), "No check has failed.")
		s.Run("mv", "/root/elsewhere", "/root/.ssh/id_ed25519")
	})
	s.step("Match and ProxyCommand mean what they do in OpenSSH", func(s site) {
		s.write("/root/.ssh/config", "Match originalhost laptop\n  Port 1\nMatch host 10.99.0.12,10.99.0.99\n  User free\n  ProxyCommand ssh -W %h:%p 10.99.0.11\n")
		s.describe(spec, "1 server", "2 agent")
		s.hosts[1].Sh(": >/var/log/sshd.log")
		s.fleet(0, "check", "--accept-new-host-keys")
		s.Contains(s.hosts[1].Run("cat", "/var/log/sshd.log"), "Accepted publickey for free from 10.99.0.11")
		s.Lacks(s.Sh("cat /proc/[0-9]*/comm 2>/dev/null || :"), "ssh\n")
		s.write("/root/.ssh/config", "Host 10.99.0.12\n  ProxyCommand ssh -W %h:1 10.99.0.11\n")
		s.refused("", "10.99.0.12: log in: unreachable", "its ProxyCommand said:", "Connection refused")
		s.Run("rm", "/root/.ssh/config")
		for _, h := range s.hosts[1:] {
			h.Run("nft", "flush chain ip wall in")
		}
	})
	s.step("a key's passphrase is asked for on a terminal, once", func(s site) {
		s.describe(spec, servers...)
		s.Run("ssh-keygen", "-p", "-N", "open sesame", "-f", "/root/.ssh/id_ed25519")
		s.refused("", "has a passphrase; type it on a terminal")
		// script gives the tool a terminal, and each answer is typed once its prompt shows.
		typing := func(answers string) rig.Result {
			return s.Exec(nil, "sh", "-c", `: >/tmp/screen; n=0; for answer in `+answers+`; do
				n=$((n+1)); until [ "$(grep -c Passphrase /tmp/screen)" -ge $n ]; do sleep 0.1; done; printf "$answer"
			done | { cat; until grep -q ended /tmp/screen; do sleep 0.1; done; } | TERM=xterm script -qfc '`+tool+` check -f `+file+`; echo ended with $?; stty -a' /tmp/screen`)
		}
		screen := typing(`'wrong\r' 'open sesame\r'`).Stdout
		s.Contains(screen, "That did not open it", "No check has failed.", "ended with 0", " echo ")
		s.Lacks(screen, "sesame")
		s.Equal("the prompts", strings.Count(screen, "Passphrase for /root/.ssh/id_ed25519: "), 2)
		s.Contains(typing(`'\003'`).Stdout, "ended with 1", " echo ")
		s.Run("ssh-keygen", "-p", "-P", "open sesame", "-N", "", "-f", "/root/.ssh/id_ed25519")
	})
	s.step("a wrong checksum, a missing package and a failing hook say what to do", func(s site) {
		s.describe("binary: {file: keelson-now, sha256: {amd64: &sum "+strings.Repeat("a", 64)+", arm64: *sum}}", "1 server")
		s.refused("", "keelson-now has the checksum")
		s.describe(spec+"offline: true\npackages: [no-such-package]", "1 server")
		s.refused("", "it lacks these packages: no-such-package")
		s.describe(spec+"hooks: {apply: {before: ['echo the disk is full; exit 7']}}", "1 server")
		s.Contains(s.Fails(1, tool, "apply", "-f", file), "[before apply] 10.99.0.11: hook 1 before apply: failed: it ended with code 7\n  | the disk is full\n  fix: ")
	})
	s.step("closed ports are found before a node starts", func(s site) {
		s.hosts[1].Run("nft", "add rule ip wall in tcp dport 10250 reject; add rule ip wall in udp dport 8472 drop")
		s.describe(spec, "1 server", "2 agent")
		all := s.fleet(1, "apply").String()
		s.Contains(all, "tcp/10.99.0.12:10250", "udp/10.99.0.12:8472", "firewalls")
		s.Lacks(all, "tcp/10.99.0.11", "start the cluster")
	})
	s.step("reset takes away what an apply has left halfway", func(s site) {
		s.fleet(0, "reset", "--yes")
		s.hosts[0].isBlank()
		s.hosts[1].isBlank()
	})
}
