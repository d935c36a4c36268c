package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"aead.dev/minisign"

	"keelson.dev/keelson/tests/internal/rig"
)

const ownLog = "/var/log/keelson/keelson.log"

func dayTwo(t *testing.T) {
	t.Helper()
	if os.Getenv("DAY_TWO") == "" {
		t.Skip("SKIPPED: `make test-day-two` runs this")
	}
	t.Parallel()
}

// mark writes an object that must outlast whatever follows.
func (h host) mark(name string) {
	h.T.Helper()
	h.Kubectl("create", "configmap", "mark-"+name)
}

func (h host) hasMarks(names ...string) {
	h.T.Helper()
	h.Equal("the marks on "+h.Name, strings.Join(regexp.MustCompile(`mark-\S+`).FindAllString(h.Kubectl("get", "configmaps", "-o", "name"), -1), " "),
		"mark-"+strings.Join(slices.Sorted(slices.Values(names)), " mark-"))
}

// workloads names every container of the namespace default that any of the nodes has, running or not.
func workloads(hosts ...host) (ids string) {
	for _, h := range hosts {
		ids += h.Sh("keelson crictl ps -a -q --label io.kubernetes.pod.namespace=default | sort")
	}
	hosts[0].Equal("there are workloads", ids != "", true)
	return ids
}

// runsFrom checks which build the running processes of these components are of.
func (h host) runsFrom(id string, names ...string) {
	h.T.Helper()
	inode := h.Run("stat", "-c", "%i", "/var/lib/keelson/versions/"+id+"/keelson")
	for _, name := range names {
		h.Equal("the file of "+name+" on "+h.Name, h.Sh(fmt.Sprintf(`for p in /proc/[0-9]*; do [ "$(cat $p/comm 2>/dev/null)" != %.15s ] || stat -Lc %%i $p/exe; done`, name)), inode)
	}
}

func TestUpgradeAndRestore(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	pid := h.StartServer("--metrics-address", "127.0.0.1:9347")
	h.AwaitHealthy()
	h.Contains(h.file(rig.ServerLog), "Keep a copy of /var/lib/keelson/recovery-key")
	h.DeployDemo()
	first, next, before := h.committed(), repack(h, "/var/next"), workloads(h)
	h.mark("first")

	h.step("an upgrade saves a snapshot, and keeps the containers", func(h host) {
		h.Contains(h.Fails(1, "keelson", "rollback"), "no build to go back to")
		h.Contains(h.Run("keelson", "upgrade", "/var/next", "--dry-run"), "restart etcd", "/versions/"+next)
		h.Equal("a dry run installs it", h.exists("/var/lib/keelson/versions/"+next), false)
		h.Contains(h.Run("keelson", "upgrade", "/var/next"), "The node is healthy, and runs", next)
		h.runsFrom(next, "etcd", "kubelet", "kube-apiserver")
		h.Equal("the supervisor", h.Status().PID, pid)
		h.Equal("the build that the installed file stands for", h.buildOf("keelson"), next)
		h.Contains(h.Run("keelson", "snapshot", "list"), "upgrade")
		h.Equal("the workloads", workloads(h), before)
		h.Contains(h.Run("curl", "-fsS", "http://127.0.0.1:9347/metrics"), "keelson_healthy 1", `build="`+next, `keelson_component_healthy{component="etcd"} 1`)
	})
	h.step("a rollback keeps what was written since", func(h host) {
		h.mark("second")
		h.Run("keelson", "rollback")
		h.runsFrom(first, "etcd", "kubelet", "kube-apiserver")
		h.hasMarks("first", "second")
		h.Equal("the workloads", workloads(h), before)
	})
	h.step("a build whose API server never gets ready is given up", func(h host) {
		repackFrom(h, ".build/faulty", "/var/faulty")
		h.change("  upgrades: {timeout: 45s}\n")
		h.Contains(h.Fails(1, "keelson", "upgrade", "/var/faulty"), "restarting etcd", "it was not ready in time", "The node is healthy")
		h.runsFrom(first, "etcd", "kubelet", "kube-apiserver")
		h.hasMarks("first", "second")
		h.Equal("the workloads", workloads(h), before)
	})
	h.step("a restore takes the cluster back, above every old revision", func(h host) {
		snapshot := strings.TrimSpace(h.Run("keelson", "snapshot", "save"))
		h.mark("third")
		revision := func() (number int64) {
			_, err := fmt.Sscan(h.Kubectl("create", "configmap", "--dry-run=none", fmt.Sprint("probe-", time.Now().UnixNano()), "-o", "jsonpath={.metadata.resourceVersion}"), &number)
			h.Must(err)
			return number
		}
		old := revision()
		h.Contains(h.Fails(2, "keelson", "snapshot", "restore", snapshot), "still has a quorum", "--yes")
		h.Run("keelson", "snapshot", "restore", snapshot, "--yes")
		h.hasMarks("first", "second")
		h.Equal("the revision has risen", revision() > old+1e6, true)
		h.Contains(h.Sh("ls /var/lib/keelson/etcd/set-aside-*/member/snap"), "db")
		h.Equal("the workloads", workloads(h), before)
		h.AwaitDemo()
	})
}

func TestDayTwoBadUpgrades(t *testing.T) {
	dayTwo(t)
	h := newHost(t)
	h.Patience *= 2
	h.configure("  profile: cis\n  upgrades: {timeout: 3m}\n")
	h.StartServer()
	h.AwaitHealthy()
	h.DeployDemo()
	first, before, marks := h.committed(), workloads(h), []string{"first"}
	h.mark("first")
	repackFrom(h, ".build/faulty", "/var/faulty")
	unharmed := func(h host) {
		h.Equal("healthy", h.Status().Healthy, true)
		h.runsFrom(first, "etcd", "kubelet", "kube-apiserver")
		h.Equal("the workloads", workloads(h), before)
		h.hasMarks(marks...)
	}

	h.step("a build that exits at once", func(h host) {
		h.write("/etc/exit-at-once", "")
		h.Contains(h.Fails(1, "keelson", "upgrade", "/var/faulty"), "was given up, because in attempt 3 it ended with exit status 3", "The node is healthy")
		h.Run("rm", "/etc/exit-at-once")
		unharmed(h)
	})
	h.step("a build whose API server never gets ready", func(h host) {
		h.change("  profile: cis\n  upgrades: {timeout: 45s}\n")
		said := h.Fails(1, "keelson", "upgrade", "/var/faulty")
		h.Contains(said, "restarting etcd", "it was not ready in time", "kube-apiserver to listen")
		h.Contains(h.Sh("ls /var/lib/keelson/saved-config/"+first), "audit-policy.yaml")
		h.Equal("warnings", len(h.problems("build-rejected")), 1)
		unharmed(h)
		h.change("  profile: cis\n")
	})
	h.step("what must not be tried is refused before anything changes", func(h host) {
		repack(h, "/var/good")
		state := func() string {
			return h.Sh("cd /var/lib/keelson; ls . versions snapshots; cat versions/trial.json") + fmt.Sprint(h.Identities())
		}
		was := state()
		refused := func(why string, args ...string) {
			h.T.Helper()
			h.Contains(h.Fails(1, append([]string{"keelson", "upgrade"}, args...)...), why, "Nothing was changed")
		}
		refused("is not the one given", "/var/good", "--sha256", strings.Repeat("0", 64))
		h.Sh("head -c 100000000 /var/good >/var/short; cp /var/good /var/flipped; printf x | dd of=/var/flipped bs=1 seek=5000000 conv=notrunc status=none")
		refused("cut short", "/var/short")
		refused("damaged", "/var/flipped")
		refused("could not be run", h.claiming("text", "no program"))
		refused("is a downgrade", h.claiming("older", impostor("v0.0.1", 0)))
		refused("is a downgrade", h.claiming("older-kubernetes", impostor("v9.0.0", -1)))
		refused("skips a minor version", h.claiming("skipping", impostor("v9.0.0", 2)))
		h.Equal("the node", state(), was)
		unharmed(h)
	})
	h.step("with a key, only a signed file is taken, also from a URL", func(h host) {
		public, private, err := minisign.GenerateKey(nil)
		h.Must(err)
		h.change("  profile: cis\n  upgrades: {publicKey: " + public.String() + "}\n")
		var signature atomic.Value
		sign := func(key minisign.PrivateKey) {
			reader := minisign.NewReader(strings.NewReader(h.file("/var/good")))
			_, err := io.Copy(io.Discard, reader)
			h.Must(err)
			signature.Store(reader.Sign(key))
		}
		h.Sh("cd /var; sha256sum good >good.sha256")
		var listener net.Listener
		h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:8000"); return err }))
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if signed, ok := signature.Load().([]byte); ok && r.URL.Path == "/good.minisig" {
				_, _ = w.Write(signed)
			} else {
				http.ServeFile(w, r, h.Path("/var"+r.URL.Path))
			}
		})}}
		server.Start()
		defer server.Close()
		line := []string{"keelson", "upgrade", "http://127.0.0.1:8000/good", "--dry-run"}
		h.Contains(h.Fails(1, line...), "it has no signature")
		_, stranger, err := minisign.GenerateKey(nil)
		h.Must(err)
		sign(stranger)
		h.Contains(h.Fails(1, line...), "not signed by upgrades.publicKey")
		sign(private)
		h.Contains(h.Run(line...), "restart etcd")
		h.change("  profile: cis\n")
	})
}

// impostor is a script that says it is a build of this version, with a Kubernetes so many minor versions from the real one's.
func impostor(version string, minors int) string {
	return fmt.Sprintf(`#!/bin/sh
/usr/local/bin/keelson version -o json | awk -v id="$(basename "$(dirname "$0")")" '
  /"version"/ { $2 = "\"%s\"," } /"build"/ { $2 = "\"" id "\"," } /"kubernetes"/ { split($2, v, "."); $2 = "\"v1." v[2] + %d ".0\"," } 1'
exit
`, version, minors)
}

// claiming packs a file whose executable is this text.
func (h host) claiming(name, executable string) string {
	h.write("/var/"+name+".txt", executable)
	_, err := rig.Output(exec.Command(build.Path(".build/pack"), "--as-it-is", h.Path("/var/"+name), h.Path("/var/"+name+".txt"), build.Path(".build/payload/pause")+"=v1"))
	h.Must(err)
	return "/var/" + name
}

func TestDayTwoPowerCutsInUpgrades(t *testing.T) {
	dayTwo(t)
	h := newHost(t)
	h.Patience *= 2
	h.StartServer()
	h.AwaitHealthy()
	h.DeployDemo()
	var marks []string
	for i, moment := range []string{"receiving", "installing", "staged", "saved the snapshot", "trying the build", "restarting etcd", "static pods   ", "works, and now runs"} {
		h.step("the cut comes at: "+strings.TrimSpace(moment), func(h host) {
			marks = append(marks, fmt.Sprint(i))
			h.mark(marks[i])
			file := fmt.Sprint("/var/next-", i)
			old, next, logged := h.committed(), repack(h, file), len(h.file(ownLog))
			_, err := h.Start("/var/log/upgrade.log", "keelson", "upgrade", file)
			h.Must(err)
			path := map[string]string{"receiving": "work-in-progress/keelson", "installing": "versions/" + next, "staged": "versions/trial.json"}[moment]
			for deadline := time.Now().Add(h.Patience); path != "" && !h.exists("/var/lib/keelson/"+path) || path == "" && !strings.Contains(h.file(ownLog)[logged:], moment); time.Sleep(5 * time.Millisecond) {
				h.Must(expect(time.Now().Before(deadline), "it has not come to that:\n%s", h.file("/var/log/upgrade.log")))
			}
			h.Must(syscall.Kill(h.PID, syscall.SIGKILL))
			h.powerCycle()
			h.restart("server") // the first file, as an init system would
			h.AwaitHealthy()
			h.hasMarks(marks...)
			if i < 2 {
				next = old
			}
			h.Equal("the committed build", h.committed(), next)
			h.runsFrom(next, "etcd", "kubelet", "kube-apiserver")
			h.Run("rm", file)
		})
	}
	h.AwaitDemo()
	h.Equal("installed builds", h.Sh("ls -d /var/lib/keelson/versions/*/ | wc -l"), "2\n")
	h.Equal("snapshots, by the default retention", h.Sh("ls -A /var/lib/keelson/snapshots | wc -l"), "5\n")
}
