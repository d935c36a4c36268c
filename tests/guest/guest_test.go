// Package guest tests the built file in a virtual machine, for what a sandbox cannot show: cgroup v2,
// systemd, and a power cut that loses the page cache.
package guest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
	"keelson.dev/keelson/tests/internal/vm"
)

const patience = 25 * time.Minute

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

// machine makes a guest a rig.Machine.
type machine struct {
	*vm.Guest
	scratch string
}

func (m machine) Start(log string, args ...string) (int, error) {
	const script = `log=$1; shift; setsid "$@" >>"$log" 2>&1 </dev/null & echo $!`
	out, err := rig.Output(m.Command(context.Background(), append([]string{"sh", "-c", script, "start", log}, args...)...))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(out))
}

func (m machine) Put(path string, content []byte, mode os.FileMode) error {
	local := filepath.Join(m.scratch, "upload")
	if err := os.WriteFile(local, content, 0o600); err != nil {
		return err
	}
	return m.Install(context.Background(), local, path, mode)
}

func (m machine) boot() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return m.Boot(ctx)
}

func newGuest(t *testing.T) (rig.Node, machine) {
	t.Helper()
	dir, err := os.MkdirTemp(build.Scratch, "vm-")
	if err != nil {
		t.Fatal(err)
	}
	guest, err := vm.New(os.Getenv("VM_IMAGE"), dir)
	if err != nil {
		t.Fatal(err)
	}
	m := machine{guest, dir}
	n := rig.Node{T: t, Build: build, Machine: m, Address: "10.0.2.15", Patience: patience}
	t.Cleanup(func() {
		if console := guest.Console(); t.Failed() {
			t.Logf("the end of the console:\n%s", console[max(0, len(console)-4000):])
		}
		n.Must(guest.Close())
	})
	n.Must(m.boot())
	n.Must(m.Install(t.Context(), build.Keelson, "/usr/local/bin/keelson", 0o755))
	n.Contains(n.Run("stat", "-fc", "%T", "/sys/fs/cgroup"), "cgroup2fs")
	if route := n.Run("ip", "route", "show", "default"); route != "" {
		t.Fatalf("the guest has a route out: %s", route)
	}
	return n, m
}

func TestNodeSurvivesLosingPower(t *testing.T) {
	n, m := newGuest(t)
	n.DumpOnFailure()
	// As a user with systemd would: the install script, from a local file.
	n.Run("mv", "/usr/local/bin/keelson", "/root/keelson")
	checksum := fmt.Sprintf("%x", sha256.Sum256(n.Read("bin/keelson")))
	n.Pipe(n.Read("scripts/install.sh"), "sh", "-s", "--", "--file", "/root/keelson", "--sha256", checksum, "--timeout", fmt.Sprint(patience.Seconds()))
	n.Prints("active", "systemctl", "is-active", "keelson")
	for _, problem := range n.AwaitHealthy().Problems {
		if problem.Code != "no-upstream-dns" {
			t.Errorf("unexpected problem: %+v", problem)
		}
	}
	t.Log(n.Run("keelson", "logs"))
	n.Contains(n.Run("cat", "/var/lib/keelson/node.json"), `"cgroupDriver": "systemd"`)
	n.DeployWorkloads()
	n.CheckWorkloads(n)
	n.Contains(n.Run("keelson", "kubectl", "exec", "exposed", "--", "/demo", "cat", "/sys/fs/cgroup/memory.max"), "67108864")

	n.Kubectl("create", "configmap", "last-write", "--from-literal", "said=acknowledged")
	n.Must(m.Kill())
	n.Must(m.boot())
	n.AwaitHealthy()
	n.Contains(n.Kubectl("get", "configmap", "last-write", "-o", "jsonpath={.data.said}"), "acknowledged")
	n.AwaitDemo()
	n.Prints("Hello from exposed", rig.Demo, "get", "http://"+n.Address+":8081")
}

// A sandbox has no systemd, so this is also the cgroupfs driver on cgroup v2.
func TestSandboxOnCgroupV2(t *testing.T) {
	n, _ := newGuest(t)
	const look = "ip -br link; ip route; nft list ruleset; cat /proc/self/mountinfo; ls /sys/fs/cgroup | grep -i 'kube\\|keelson' || true"
	before := n.Run("sh", "-c", look)
	n.Run("keelson", "sandbox", "up", "--isolated", "--timeout", patience.String())
	inside := func(args ...string) []string { return append([]string{"keelson", "sandbox", "exec"}, args...) }
	n.Pipe(n.Read(".build/demo.tar"), inside("keelson", "image", "import", "-")...)
	n.Pipe(n.Read("cmd/demo/demo.yaml"), inside("keelson", "kubectl", "apply", "-f", "-")...)
	n.Prints("Hello from demo-", inside(rig.InClient("get", "http://demo")...)...)
	n.Run("keelson", "sandbox", "down", "--yes")
	if after := n.Run("sh", "-c", look); after != before {
		t.Errorf("the machine has changed from\n%s\nto\n%s", before, after)
	}
}
