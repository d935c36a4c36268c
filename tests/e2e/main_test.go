// Package e2e tests the built file on sandbox hosts that have no route out.
package e2e

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/tests/internal/rig"
)

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

// host is a sandbox host in a test.
type host struct {
	rig.Node
	*rig.SandboxHost
	box *rig.Sandbox
}

// newHosts boots blank hosts on one switch.
func newHosts(t *testing.T, count int, flags ...string) []host {
	t.Helper()
	return newHostsWith(t, build.Keelson, count, flags...)
}

// newHostsOf boots hosts that have another build of the checkout installed.
func newHostsOf(t *testing.T, path string, count int) []host {
	t.Helper()
	file, err := build.Isolate(build.Path(path))
	if err != nil {
		t.Fatal(err)
	}
	return newHostsWith(t, file, count)
}

func newHostsWith(t *testing.T, keelson string, count int, flags ...string) []host {
	t.Helper()
	box, err := build.NewSandbox(keelson, append(flags, "--hosts", strconv.Itoa(count))...)
	t.Cleanup(func() {
		if err := box.Remove(); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	var hosts []host
	for _, h := range box.Hosts {
		hosts = append(hosts, host{rig.Node{T: t, Build: build, Machine: h, Address: h.Address, Patience: 2 * time.Minute}, h, box})
	}
	hosts[0].DumpOnFailure()
	return hosts
}

func newHost(t *testing.T) host {
	t.Helper()
	return newHosts(t, 1)[0]
}

// step is one step of a story. The later ones build on it, so its failure ends the story.
func (h host) step(name string, run func(host)) {
	h.T.Helper()
	if !h.T.Run(name, func(t *testing.T) { run(h.in(t)) }) {
		h.T.FailNow()
	}
}

func (h host) in(t *testing.T) host {
	h.Node = h.In(t)
	return h
}

func (h host) signal(name string, pid int) {
	h.T.Helper()
	if pid <= 1 {
		h.T.Fatalf("no process to send %s to", name)
	}
	// By its directory in the host's /proc, since a minimal root has no shell.
	process, err := os.Open(h.Path(fmt.Sprintf("/proc/%d", pid)))
	h.Must(err)
	defer process.Close()
	h.Must(unix.PidfdSendSignal(int(process.Fd()), unix.SignalNum("SIG"+name), nil, 0))
}

func (h host) alive(pid int) bool {
	_, err := os.Stat(h.Path(fmt.Sprintf("/proc/%d", pid)))
	return err == nil
}

// end signals a process and waits until it is gone.
func (h host) end(signal string, pid int) {
	h.T.Helper()
	h.signal(signal, pid)
	h.Eventually("the process to end", func() error { return expect(!h.alive(pid), "it is running") })
}

func (h host) write(path, content string) {
	h.T.Helper()
	h.Must(h.Put(path, []byte(content), 0o644))
}

func (h host) file(path string) string {
	h.T.Helper()
	content, err := os.ReadFile(h.Path(path))
	h.Must(err)
	return string(content)
}

func (h host) exists(path string) bool {
	_, err := os.Lstat(h.Path(path))
	return err == nil
}

func (h host) configure(spec string) {
	h.T.Helper()
	h.write("/etc/keelson/config.yaml", "apiVersion: keelson.dev/v1\nkind: Config\nspec:\n"+spec)
}

// reload sends SIGHUP, and waits until the supervisor has taken it.
func (h host) reload() {
	h.T.Helper()
	const log, line = "/var/log/keelson/keelson.log", "reloading the config\n"
	before := strings.Count(h.file(log), line)
	h.signal("HUP", h.Status().PID)
	h.Eventually("the reload", func() error { return expect(strings.Count(h.file(log), line) > before, "not begun") })
}

func (h host) powerCycle() {
	h.T.Helper()
	h.Must(h.Do("cut"))
	h.Must(h.box.Up())
}

func (h host) problems(code string) (messages []string) {
	h.T.Helper()
	for _, problem := range h.Status().Problems {
		if problem.Code == code {
			messages = append(messages, problem.Message)
		}
	}
	return messages
}

func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// change gives a running node another config.
func (h host) change(spec string) {
	h.T.Helper()
	h.configure(spec)
	h.reload()
	h.AwaitHealthy()
	h.Equal("a failed reload", strings.Join(h.problems("reload-failed"), ""), "")
}

func (h host) apply(objects string) {
	h.T.Helper()
	h.Pipe([]byte(objects), "keelson", "kubectl", "apply", "-f", "-")
}

// shows waits until `kubectl get` prints something.
func (h host) shows(want string, args ...string) {
	h.T.Helper()
	h.Prints(want, append([]string{"keelson", "kubectl", "get"}, args...)...)
}

func (h host) awaitGone(args ...string) {
	h.T.Helper()
	h.Eventually(strings.Join(args, " ")+" to go", func() error {
		out, err := h.Try(append([]string{"keelson", "kubectl", "get", "--ignore-not-found", "-o", "name"}, args...)...)
		return errors.Join(err, expect(out == "", "it is there"))
	})
}
