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

const (
	neverRan = "inactive,dead,,0,"
	starting = "activating,start,new,20,7"
)

func TestSystemdRunsTheNode(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		h.installFile(0, "--role", "agent", "--server", "https://localhost:9345", "--start")
		byHand := h.read("/run/pid")
		h.write("/run/healthy", "")
		h.withSystemd(neverRan, "inactive,dead,,0,7", starting)
		contains(t, h.installFile(0), "node is healthy")
		contains(t, h.read(unitPath), "\nExecStart=/usr/local/bin/keelson agent\n", "\nType=notify\n", "\nKillMode=process\n", "-HUP $$MAINPID")
		contains(t, h.read("/run/calls"), "systemctl daemon-reload\nsystemctl --quiet enable keelson.service\n", "systemctl --no-block restart keelson.service\n")
		if h.read("/run/ended") != byHand || h.read("/run/started") != byHand {
			t.Error("a supervisor runs outside the unit")
		}

		before := h.files()
		h.withSystemd("active,running,old,10,", starting)
		h.installFile(0)
		h.hasOnly(before)
	})
}

func TestSystemdReportsAnExit(t *testing.T) {
	t.Parallel()
	for name, states := range map[string][]string{
		"failed":             {neverRan, starting, "failed,failed,new,0,"},
		"about to restart":   {neverRan, "activating,auto-restart,new,0,7"},
		"restarted":          {neverRan, starting, "activating,start,newer,21,8"},
		"never started":      {neverRan},
		"old one is healthy": {"active,running,old,10,", "active,running,old,10,7", "failed,failed,new,0,"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, "dash")
			h.withSystemd(states...)
			if name == "old one is healthy" {
				h.write("/run/healthy", "")
			}
			contains(t, h.installFile(1), "the journal says why", "has exited")
		})
	}
}
