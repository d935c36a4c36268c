package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

func children() []string {
	return []string{"containerd", "etcd", "kubelet", "kube-proxy", "balancer", "pod-network"}
}

// hammer reads from the API until it is stopped. Any error fails the test.
func hammer(h host, address, kubeconfig, path string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	client := apiClient(h, kubeconfig)
	var running sync.WaitGroup
	running.Go(func() {
		requests := 0
		for ; ctx.Err() == nil; requests++ {
			response, err := client.Get("https://" + address + path)
			if err != nil {
				h.T.Errorf("request %d: %v", requests, err)
				return
			}
			_, err = io.Copy(io.Discard, response.Body)
			response.Body.Close()
			if err != nil || response.StatusCode != http.StatusOK {
				h.T.Errorf("request %d: %s, %v", requests, response.Status, err)
			}
			time.Sleep(20 * time.Millisecond)
		}
		h.T.Logf("%d requests", requests)
		h.Equal("any request was made", requests > 0, true)
	})
	stop = func() { cancel(); running.Wait() }
	h.T.Cleanup(stop)
	return stop
}

// listenAsSystemd returns all that has been sent to a host's /run/notify.
func listenAsSystemd(h host) (heard func() string) {
	conn, err := net.ListenPacket("unixgram", h.Path("/run/notify"))
	h.Must(err)
	var (
		mu      sync.Mutex
		all     strings.Builder
		reading sync.WaitGroup
	)
	reading.Go(func() {
		for message := make([]byte, 4096); ; {
			n, _, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			mu.Lock()
			fmt.Fprintf(&all, "%s\n", message[:n])
			mu.Unlock()
		}
	})
	h.T.Cleanup(func() { conn.Close(); reading.Wait() })
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return all.String()
	}
}

func TestSupervisor(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	heard := listenAsSystemd(h)
	hears := func(h host, state string, times int) {
		h.Eventually(state, func() error { return expect(strings.Count(heard(), state) >= times, "heard:\n%s", heard()) })
	}
	pid, err := h.Start(rig.ServerLog, "env", "NOTIFY_SOCKET=/run/notify", "WATCHDOG_USEC=2000000", "keelson", "server")
	h.Must(err)

	h.step("systemd hears of progress, readiness and reloads", func(h host) {
		hears(h, "READY=1", 1)
		h.Equal("healthy when ready", h.Status().Healthy, true)
		h.Contains(heard(), "STATUS=Waiting for ", "STATUS=Running")
		hears(h, "WATCHDOG=1", strings.Count(heard(), "WATCHDOG=1")+2)
		h.reload()
		hears(h, "RELOADING=1\nMONOTONIC_USEC=", 1)
		hears(h, "READY=1", 2)
	})
	h.DeployDemo()

	h.step("the supervisor runs from its children's file", host.checkOneCopyRuns)
	h.step("each program initializes only its own packages", host.checkInitializers)

	h.step("children do not need the supervisor", func(h host) {
		status := h.Status()
		for _, name := range children() {
			proc := fmt.Sprintf("/proc/%d/", status.Component(name).PID)
			h.Lacks(h.file(proc+"environ"), "NOTIFY_SOCKET", "WATCHDOG")
			h.Equal(name+"'s session", strings.Fields(h.file(proc + "stat"))[5], fmt.Sprint(status.Component(name).PID))
			h.Equal(name+"'s output", h.Run("readlink", proc+"fd/2"), "/var/log/keelson/"+name+".log\n")
		}
	})
	h.step("a second copy is refused", func(h host) {
		h.Contains(h.Fails(1, "keelson", "server"), fmt.Sprintf("already running on this host, as process %d", pid))
		h.Equal("healthy", h.Status().Healthy, true)
	})
	for _, signal := range []string{"KILL", "TERM"} {
		h.step("after SIG"+signal+" the next supervisor adopts everything", func(h host) {
			before := h.Identities()
			h.Equal("children and containers", len(before), 12)
			stop := hammer(h, localBalancer, "admin.conf", "/api/v1/nodes")
			h.end(signal, pid)
			h.Contains(h.Fails(1, "keelson", "status"), "not running", "running, but not supervised")
			h.AwaitDemo()
			pid = h.StartServer()
			h.AwaitHealthy()
			stop()
			h.Restarted(before)
		})
	}
	h.step("each child, killed, comes back", func(h host) {
		// The first round kills adopted children, and the second the supervisor's own.
		for range 2 {
			for _, name := range children() {
				before := h.Identities()
				old := h.Status().Component(name)
				h.end("KILL", old.PID)
				h.Equal(name+"'s restarts", h.AwaitHealthy().Component(name).Restarts, old.Restarts+1)
				h.Restarted(before, name)
			}
		}
		h.AwaitDemo()
	})
	h.step("a killed static pod comes back", func(h host) {
		before := h.Identities()
		h.Run("keelson", "ctr", "tasks", "kill", "--signal", "SIGKILL", before["kube-scheduler"])
		h.Eventually("a new container", func() error {
			c := h.Status().Component("kube-scheduler")
			return expect(c.Healthy && c.Container != before["kube-scheduler"], "it is %+v", c)
		})
		h.Restarted(before, "kube-scheduler")
	})
	h.step("a stale process id is not signalled", func(h host) {
		proxy := h.Status().Component("kube-proxy").PID
		h.end("KILL", pid)
		h.end("KILL", proxy)
		// The next process on the host gets the id that the record still names.
		h.Sh(fmt.Sprintf("for try in 1 2 3 4 5; do [ -e /proc/%[1]d ] && break; echo %[2]d >/proc/sys/kernel/ns_last_pid; sleep 1000 >/dev/null 2>&1 & done", proxy, proxy-1))
		h.Prints("sleep", "cat", fmt.Sprintf("/proc/%d/comm", proxy))
		pid = h.StartServer()
		h.Equal("kube-proxy has another id", h.AwaitHealthy().Component("kube-proxy").PID != proxy, true)
		h.T.Cleanup(func() { h.Equal("the stranger lives", h.alive(proxy), true) })
	})
	h.step("logs are rotated", func(h host) {
		const log = "/var/log/keelson/kubelet.log"
		h.Sh("yes filler | head -c 11000000 >>" + log)
		h.Eventually("the rotation", func() error {
			info, err := os.Stat(h.Path(log))
			return expect(err == nil && info.Size() < 1<<20 && h.exists(log+".1"), "not yet")
		})
		h.Kubectl("run", "after-rotation", "--image", "localhost/demo:1")
		h.Prints("after-rotation", "cat", log)
	})
	h.step("stop ends everything, and a start brings it back", func(h host) {
		h.Run("keelson", "stop")
		h.nothingRuns()
		h.Equal("a stranger is left alone", strings.Contains(h.Sh("cat /proc/[0-9]*/comm 2>/dev/null || true"), "sleep"), true)
		h.Contains(h.Sh("cat /var/log/pods/default_demo-*/demo/0.log"), "stopped in good order")
		h.Run("keelson", "stop")
		pid = h.StartServer()
		h.AwaitHealthy()
		h.AwaitDemo()
	})
	h.step("stop needs neither the supervisor nor containerd", func(h host) {
		containerd := h.Status().Component("containerd").PID
		h.end("KILL", pid)
		h.end("KILL", containerd)
		h.Run("keelson", "stop")
		h.nothingRuns()
	})
}

func (h host) nothingRuns() {
	h.T.Helper()
	h.Eventually("every process to be collected", func() error {
		left := h.Sh(`cat /proc/[0-9]*/comm 2>/dev/null | grep -E 'kube|etcd|containerd|balancer|pod-network|pause|demo|coredns|^keelson$' || true`)
		return expect(left == "", "left:\n%s", left)
	})
}
