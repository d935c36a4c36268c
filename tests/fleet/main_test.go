// Package fleet tests `keelson fleet` from one sandbox host against others, which are blank and run OpenSSH.
package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	// What `make test-fleet` has made, beside bin/keelson: the tool alone, and a build that is v99.0.0.
	builtTool, builtNext = ".build/keelson-fleet", ".build/next-keelson"

	tool = "/usr/local/bin/keelson-fleet"
	// desk is where the operator has the description, and what that names.
	desk = "/root/desk/"
	file = desk + "cluster.yaml"
)

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

type host struct {
	rig.Node
	box *rig.SandboxHost
}

// site is an operator's workstation, and the hosts that it reaches.
type site struct {
	host
	hosts   []host
	sandbox *rig.Sandbox
}

func newSite(t *testing.T, count int) site {
	t.Helper()
	sandbox, err := build.NewSandbox(build.Keelson, "--hosts", strconv.Itoa(count+1))
	t.Cleanup(func() {
		if err := sandbox.Remove(); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	s := site{sandbox: sandbox}
	for _, box := range sandbox.Hosts {
		s.hosts = append(s.hosts, host{rig.Node{T: t, Build: build, Machine: box, Address: box.Address, Patience: 15 * time.Minute}, box})
	}
	s.host, s.hosts = s.hosts[count], s.hosts[:count]
	s.Must(s.box.Put(tool, s.Read(builtTool), 0o755))
	s.Must(s.box.Put(desk+"demo.tar", s.Read(".build/demo.tar"), 0o644))
	s.Sh("rm -rf /root/.ssh; ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519; ln -s /usr/local/bin/keelson " + desk + "keelson-now")
	for _, h := range s.hosts {
		h.write("/etc/ssh/authorized", s.Run("cat", "/root/.ssh/id_ed25519.pub"))
		h.write("/etc/ssh/sshd_config", "HostKey /etc/ssh/ssh_host_ed25519_key\nAuthorizedKeysFile /etc/ssh/authorized\nPermitRootLogin prohibit-password\nPort 22\nPort 2222\nSubsystem sftp internal-sftp\n")
		h.Run("rm", "-f", "/root/.bashrc") // the machine's, which each SSH session would run
		h.newHostKey()
		h.boot()
		h.Equal("the route out of "+h.box.Name, h.Run("ip", "route", "show", "default"), "")
	}
	s.hosts[0].DumpOnFailure()
	return s
}

func (h host) write(path, content string) {
	h.T.Helper()
	h.Must(h.box.Put(path, []byte(content), 0o644))
}

func (h host) newHostKey() {
	h.Sh("rm -f /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key")
}

// boot takes away the keelson binary that a sandbox gives a host, and starts sshd.
func (h host) boot() {
	h.Sh("umount /usr/local/bin/keelson; test -s /usr/local/bin/keelson || rm /usr/local/bin/keelson")
	h.startSSH()
}

func (h host) startSSH() {
	h.Sh("mkdir -p /run/sshd; /usr/sbin/sshd -E /var/log/sshd.log </dev/null >/dev/null 2>&1; until test -s /run/sshd.pid; do sleep 0.05; done")
}

func (h host) stopSSH() {
	h.Sh(`kill "$(cat /run/sshd.pid)"; while test -e /run/sshd.pid; do sleep 0.05; done`)
}

// powerCycle leaves the hosts with sshd alone.
func (s site) powerCycle(hosts ...host) {
	for _, h := range hosts {
		s.Must(h.box.Do("cut"))
	}
	s.Must(s.sandbox.Up())
	for _, h := range hosts {
		h.boot()
	}
}

// isBlank checks that a host has nothing of a node.
func (h host) isBlank() {
	h.T.Helper()
	h.Equal("what "+h.box.Name+" has of a node", h.Sh(`ls -d /usr/local/bin/*keelson* /usr/local/bin/.keelson* /etc/keelson /etc/kubernetes /var/lib/keelson/node.json /var/lib/keelson-fleet* 2>/dev/null || :
		grep -lsE '^(keelson|kube|etcd|containerd)' /proc/[0-9]*/comm | grep -v '^/proc/1/' | xargs -r grep -hsE '^(kube|etcd|containerd)' || :; grep keelson /etc/hosts || :`), "")
}

func (s site) in(t *testing.T) site {
	s.Node, s.hosts = s.In(t), slices.Clone(s.hosts)
	for i := range s.hosts {
		s.hosts[i].Node = s.hosts[i].In(t)
	}
	return s
}

// step is one step of a story, which goes on unless the step gave up.
func (s site) step(name string, run func(site)) {
	s.T.Helper()
	unfinished := false
	s.T.Run(name, func(t *testing.T) {
		unfinished = true
		run(s.in(t))
		unfinished = false
	})
	if unfinished {
		s.T.FailNow()
	}
}

// describe writes the file. Each host is its number and role, and maybe more keys.
func (s site) describe(spec string, hosts ...string) {
	text := "apiVersion: keelson.dev/v1\nkind: Fleet\nmetadata: {name: test}\nspec:\n  " + strings.ReplaceAll(strings.TrimSpace(spec), "\n", "\n  ") + "\n  hosts:\n"
	for _, h := range hosts {
		text += fmt.Sprintf("    - {address: 10.99.0.1%c, role: %s}\n", h[0], h[2:])
	}
	s.write(file, text)
}

// event is a line of `-o json`.
type event struct {
	Type, State, Phase, Host, Task, Message, Output, Fix, Diff string
	Changed                                                    bool
	Seconds                                                    float64
}

type events []event

func (all events) String() (text string) {
	for _, e := range all {
		if e.Type != "phase" && e.State != "start" {
			text += strings.TrimSpace(fmt.Sprintf("[%s] %s: %s: %s, %.1f s: %s\n%s%s\n%s", e.Phase, e.Host, e.Task, e.State, e.Seconds, e.Message, e.Diff, e.Output, e.Fix)) + "\n"
		}
	}
	return text
}

// changes lists the tasks that have changed something, or would have, as "HOST: TASK".
func (all events) changes() (list []string) {
	for _, e := range all {
		if e.Type == "task" && (e.Changed && e.State == "ok" || e.State == "planned") {
			list = append(list, e.Host+": "+e.Task)
		}
	}
	return list
}

// fleet runs a command of the tool, which must end with this code.
func (s site) fleet(code int, command string, args ...string) (all events) {
	s.T.Helper()
	result := s.Exec(nil, append([]string{tool, command, "-f", file, "-o", "json"}, args...)...)
	for line := range strings.Lines(result.Stdout) {
		var e event
		s.Must(json.Unmarshal([]byte(line), &e))
		all = append(all, e)
	}
	if result.Code != code {
		s.T.Fatalf("%s %q exited with %d, want %d:\n%s%s", command, args, result.Code, code, all, result.Stderr)
	}
	s.T.Logf("%s %q took %.1f s, and changed: %s", command, args, all[len(all)-1].Seconds, strings.Join(all.changes(), "; "))
	return all
}

func (s site) apply(args ...string) events {
	s.T.Helper()
	return s.fleet(0, "apply", append([]string{"--timeout", "5m"}, args...)...)
}

// isDone checks that another apply has nothing to do.
func (s site) isDone() {
	s.T.Helper()
	all := s.apply()
	s.Equal("the result", all[len(all)-1].Message, "Nothing to change.")
	s.Equal("the changes", strings.Join(all.changes(), "; "), "")
}

// hasNodes checks that the cluster has these nodes and no others, all Ready and schedulable, and so many members in etcd.
func (h host) hasNodes(names string, servers int) {
	h.T.Helper()
	h.Equal("the nodes", h.Sh(`keelson kubectl get nodes --no-headers | awk '{ printf "%s%s ", $1, $2 == "Ready" ? "" : "(" $2 ")" }'`), names+" ")
	quorum := h.Status().Etcd
	h.Equal("etcd's members, and the healthy ones", [2]int{len(quorum.Members), quorum.Healthy}, [2]int{servers, servers})
}

// clusterID differs between two clusters.
func (h host) clusterID() string {
	return h.Kubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}") + h.Sh("sha256sum /etc/kubernetes/pki/ca.crt")
}
