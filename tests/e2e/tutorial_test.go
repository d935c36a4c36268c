package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

// reader types the commands of the manual's console blocks, and compares what they print with what the page shows.
type reader struct {
	host
	hosts map[string]host
	// copied holds what the reader has seen in place of the manual's example lines, and pastes as later commands.
	copied map[string]string
	// instead stands in for commands that a sandbox host cannot run.
	instead map[string]func(host)
}

// newReader gives the hosts their names, and lets root log in from each to the others. The last host is the reader's laptop.
func newReader(t *testing.T, count int) (reader, []host) {
	t.Helper()
	hosts := newHosts(t, count+1)
	r := reader{host: hosts[count], hosts: map[string]host{"laptop": hosts[count]}, copied: map[string]string{}, instead: map[string]func(host){}}
	key := r.Sh("ssh-keygen -q -t ed25519 -N '' -f /run/key && cat /run/key")
	for _, h := range hosts {
		r.hosts[h.Name] = h
		h.Pipe([]byte(key), "sh", "-ec", `rm -rf /root/.ssh /root/.bashrc; umask 077; mkdir /root/.ssh /run/sshd; cd /root/.ssh
			cat >id_ed25519; ssh-keygen -y -f id_ed25519 >authorized_keys; echo "* $(cat authorized_keys)" >known_hosts
			/usr/sbin/sshd -f /dev/null -h /root/.ssh/id_ed25519 -o StrictModes=no -o 'Subsystem sftp internal-sftp' -E /var/log/sshd.log`)
	}
	dumpOthers(hosts[:count])
	r.Must(r.Put("/root/bin/keelson", r.Read("bin/keelson"), 0o755))
	r.Must(r.Put("/root/.build/demo.tar", r.Read(".build/demo.tar"), 0o644))
	return r, hosts[:count]
}

func (r reader) read(page string) {
	r.try(page, func(h host) {
		typed := 0
		for _, block := range rig.Blocks(h.Read("docs/" + page)) {
			if block.Language != "console" {
				continue
			}
			for _, command := range block.Commands() {
				on, known := r.hosts[command.Host]
				if typed++; !known {
					h.T.Fatalf("there is no host %s", command.Host)
				}
				r.enter(on.in(h.T), command)
			}
		}
		h.Equal("the page has commands", typed > 0, true)
	})
}

func (r reader) enter(h host, typed rig.Typed) {
	h.T.Helper()
	if standIn := r.instead[typed.Command]; standIn != nil {
		standIn(h)
		return
	}
	command, output := typed.Command, ""
	if line := r.copied[typed.Command]; line != "" {
		command = line
	}
	const prelude = "export HOME=/root; cd; exec 2>&1; "
	if program, inBackground := strings.CutSuffix(command, " &"); inBackground {
		h.Sh(": >/var/log/terminal")
		_, err := h.Start("/var/log/terminal", "sh", "-c", prelude+"exec "+program)
		h.Must(err)
		h.Eventually("the output of "+command, func() error {
			output = h.file("/var/log/terminal")
			_, shown := rig.Shown(typed.Output, output)
			return expect(shown, "it has printed:\n%s", output)
		})
		h.T.Logf("%s# %s\n%s", typed.Host, typed.Command, output)
		return
	}
	h.Patience *= time.Duration(len(r.hosts)) // one command may work on each host in turn
	result := h.Exec(nil, "sh", "-c", prelude+command)
	h.T.Logf("%s# %s\n%s", typed.Host, typed.Command, result.Stdout)
	if result.Code != 0 {
		h.T.Fatalf("it has exited with %d", result.Code)
	}
	lines, shown := rig.Shown(typed.Output, result.Stdout)
	if !shown {
		h.T.Errorf("the manual shows something else:\n%s", strings.Join(typed.Output, "\n"))
	}
	for i, line := range lines {
		r.copied[typed.Output[i]] = line
	}
}

// uninstall takes away the keelson that every sandbox host has.
func uninstall(hosts ...host) {
	for _, h := range hosts {
		h.Sh("umount -l /usr/local/bin/keelson; rm /usr/local/bin/keelson")
	}
}

func manual(t *testing.T) {
	t.Helper()
	if os.Getenv("MANUAL") == "" {
		t.Skip("SKIPPED: `make test-manual` runs this")
	}
}

const tutorial = "start/first-application.md"

func TestManualFirstApplication(t *testing.T) {
	t.Parallel()
	r, hosts := newReader(t, 1)
	uninstall(hosts...)
	r.read(tutorial)
}

func TestManualOfOneServer(t *testing.T) {
	manual(t)
	t.Parallel()
	r, hosts := newReader(t, 2)
	uninstall(hosts...)
	r.read(tutorial)
	r.read("run/manifests.md")
	r.read("run/volumes.md")
	r.read("maintain/back-up.md")
	r.read("maintain/restore.md")
}

func TestManualOfManyNodes(t *testing.T) {
	manual(t)
	t.Parallel()
	r, hosts := newReader(t, 4)
	uninstall(hosts[:3]...) // the agent keeps the sandbox's read-only binary, as a reader's sandbox host does
	r.read(tutorial)
	r.read("install/high-availability.md")
	r.read("install/add-agents.md")

	r.instead["reboot"] = func(h host) { h.StartServer() }
	r.read("maintain/reboot.md")
	r.Must(hosts[0].Put("/root/keelson-new", r.Read(".build/next-keelson"), 0o755))
	r.read("maintain/upgrade.md")
	r.instead["poweroff"] = func(h host) { h.Must(h.Do("cut")) }
	r.read("maintain/dead-node.md")
}

func TestManualOfAHardenedSite(t *testing.T) {
	manual(t)
	t.Parallel()
	r, hosts := newReader(t, 1)
	uninstall(hosts...)
	r.read("install/offline.md")
	r.read("secure/harden.md")
	r.read("secure/access.md")
}

func TestManualOfAFleet(t *testing.T) {
	manual(t)
	t.Parallel()
	r, hosts := newReader(t, 2)
	uninstall(hosts...)
	r.read("install/fleet.md")
	r.Equal("the agent's warning of an unloaded config", strings.Join(hosts[1].problems("config-not-loaded"), ""), "")
}
