package scripts_test

import (
	"os"
	"strings"
	"testing"
)

func TestStartReplacesARunningSupervisor(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		h.installFile(0, "--start")
		first := h.read("/run/pid")
		stat, err := os.ReadFile("/proc/" + strings.TrimSpace(first) + "/stat")
		must(t, err)
		if fields := strings.Fields(string(stat)); fields[5] != fields[0] {
			t.Errorf("the node does not lead a session of its own: %s", stat)
		}

		must(t, os.Remove(h.path("/run/bin/setsid")))
		h.link("nohup", "nohup")
		h.installFile(0, "--start")
		if ended, second := h.read("/run/ended"), h.read("/run/pid"); ended != first || second == first || second == "" {
			t.Errorf("first %q, ended %q, now %q", first, ended, second)
		}
	})
}

func TestStartEndsTheLauncherOfABuildOnTrial(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		h.write("/run/trial", "")
		h.installFile(0, "--start")
		candidate := h.read("/run/pid")
		h.installFile(0, "--start")
		if ended := h.read("/run/ended"); ended != candidate+"launcher\n" {
			t.Errorf("ended %q, want the candidate and then its launcher", ended)
		}
	})
}

func TestANodeThatExitsShowsItsLog(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		h.write("/run/crash", "")
		h.write("/var/log/keelson-server.log", "an earlier run\n")
		output := h.installFile(1, "--start")
		contains(t, output, "the token has expired", "has exited")
		if strings.Contains(output, "an earlier run") {
			t.Errorf("old lines were shown:\n%s", output)
		}
		contains(t, h.read("/var/log/keelson-server.log"), "an earlier run\nthe token")
	})
}

func TestANodeThatStaysUnhealthyShowsItsStatus(t *testing.T) {
	h := newHost(t, "dash")
	h.write("/run/stuck", "")
	contains(t, h.installFile(1, "--start", "--timeout", "1"), "waiting for etcd", "not healthy after 1 s")
}

// The unit itself is tested in tests/guest.
func TestWithSystemdTheBinaryInstallsTheService(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		must(t, os.MkdirAll(h.path("/run/systemd/system"), 0o755))
		h.write("/run/healthy", "")
		contains(t, h.installFile(0, "--role", "agent", "--server", "https://localhost:9345", "--start", "--timeout", "7"), "node is healthy")
		contains(t, h.read("/run/calls"), "keelson __service install --role agent --timeout 7s\n")
		if h.read("/run/started") != "" {
			t.Error("a supervisor runs outside the unit")
		}
		h.write("/run/crash", "")
		if output := h.installFile(1); strings.Contains(output, "healthy") {
			t.Errorf("the failure went unnoticed:\n%s", output)
		}
	})
}

func TestTheServicesRoleIsKept(t *testing.T) {
	for path, content := range map[string]string{
		"/etc/keelson/role":                   "ROLE=agent\n",
		"/etc/systemd/system/keelson.service": "[Service]\nExecStart=/usr/local/bin/keelson agent\n",
	} {
		t.Run(path, func(t *testing.T) {
			h := newHost(t, "dash")
			h.write(path, content)
			contains(t, h.installFile(0, "--server", "https://localhost:9345"), "keelson agent")
		})
	}
}
