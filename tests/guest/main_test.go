// Package guest tests a release on virtual machines, for what a sandbox cannot show: systemd, cgroup v2, SELinux,
// AppArmor, and a power cut that loses the page cache.
package guest

import (
	"context"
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

const (
	patience = 30 * time.Minute

	// What `make test-vm` has made.
	release, nextRelease = ".build/release", ".build/next"

	withAppArmor = ""
	withSELinux  = "security=selinux enforcing=1 audit=1 audit_backlog_limit=8192"
)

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

// guest is a virtual machine in a test.
type guest struct {
	rig.Node
	vm *vm.Guest
}

func newGuest(t *testing.T, kernelArgs string) guest {
	t.Helper()
	t.Parallel()
	dir, err := os.MkdirTemp(build.Scratch, "vm-")
	if err != nil {
		t.Fatal(err)
	}
	virtual, err := vm.New(os.Getenv("VM_IMAGE"), dir)
	if err != nil {
		t.Fatal(err)
	}
	virtual.KernelArgs = kernelArgs
	g := guest{rig.Node{T: t, Build: build, Machine: machine{virtual, dir}, Address: "10.0.2.15", Patience: patience}, virtual}
	if g.vm.Emulated() {
		g.Pace = 5 * time.Second
	}
	t.Cleanup(func() {
		if console := g.vm.Console(); t.Failed() {
			t.Logf("the end of the console:\n%s", console[max(0, len(console)-3000):])
			t.Logf("the end of the journal:\n%s", g.Exec(nil, "journalctl", "-n", "60", "-t", "keelson", "-t", "systemd", "-t", "audit").Stdout)
		}
		g.Must(g.vm.Close())
	})
	g.DumpOnFailure()
	g.boot()
	g.Contains(g.Run("stat", "-fc", "%T", "/sys/fs/cgroup"), "cgroup2fs")
	g.Equal("the guest's route out", g.Run("ip", "route", "show", "default"), "")
	return g
}

// step is one step of a story. An emulated one takes long to reach, so the story goes on unless the step gave up.
func (g guest) step(name string, run func(guest)) {
	g.T.Helper()
	unfinished := false
	g.T.Run(name, func(t *testing.T) {
		unfinished = true
		run(guest{g.In(t), g.vm})
		unfinished = false
	})
	if unfinished {
		g.T.FailNow()
	}
}

func (g guest) boot() {
	g.T.Helper()
	ctx, cancel := context.WithTimeout(g.T.Context(), patience)
	defer cancel()
	g.Must(g.vm.Boot(ctx))
}

// cycle runs `systemctl VERB`, boots the guest again, and returns what the console showed until it was off.
func (g guest) cycle(verb string) string {
	g.T.Helper()
	before := len(g.vm.Console())
	g.Exec(nil, "systemctl", verb) // the connection may go before the answer has come
	ctx, cancel := context.WithTimeout(g.T.Context(), patience)
	defer cancel()
	g.Must(g.vm.AwaitOff(ctx))
	console := g.vm.Console()[before:]
	g.boot()
	return console
}

// copy puts the one file of the checkout that a pattern matches into a directory, and returns its path there.
func (g guest) copy(pattern, dir string) string {
	g.T.Helper()
	found, _ := filepath.Glob(build.Path(pattern))
	if len(found) != 1 {
		g.T.Fatalf("%s matches %q", pattern, found)
	}
	path := filepath.Join(dir, filepath.Base(found[0]))
	g.Must(g.vm.Install(g.T.Context(), found[0], path, 0o755))
	return path
}

// publish serves the release, and returns the line that installs from there.
func (g guest) publish() string {
	g.T.Helper()
	for _, name := range []string{"install.sh", "keelson-amd64", "keelson-amd64.sha256"} {
		g.copy(release+"/"+name, "/srv/www")
	}
	g.Run("busybox", "httpd", "-p", "127.0.0.1:8000", "-h", "/srv/www")
	return fmt.Sprintf("curl -fsS %[1]s/install.sh | sh -s -- --url %[1]s/keelson-amd64 --sha256 $(cut -c-64 /srv/www/keelson-amd64.sha256) --timeout %.0f 2>&1", "http://127.0.0.1:8000", patience.Seconds())
}

func (g guest) configure(spec string) {
	g.T.Helper()
	g.Pipe([]byte("apiVersion: keelson.dev/v1\nkind: Config\nspec:\n"+spec), "sh", "-ec", "mkdir -p /etc/keelson; cat >/etc/keelson/config.yaml")
}

func (g guest) unit(property string) string {
	g.T.Helper()
	return strings.TrimSpace(g.Run("systemctl", "show", "--value", "-p", property, "keelson.service"))
}

// awaitUnit waits for the node to be up, and costs the guest less than asking the node.
func (g guest) awaitUnit() {
	g.T.Helper()
	g.Prints("ActiveState=active", "systemctl", "show", "-p", "ActiveState", "keelson.service")
}

// running lists the process id and name of each child and shim, and the id of each container.
func (g guest) running() string {
	g.T.Helper()
	return g.Sh(`pgrep -lx 'containerd|containerd-shim|etcd|kubelet|kube-proxy|balancer|pod-network'; keelson crictl ps -q | sort`)
}

// traces lists all that a node could leave of processes, mounts, links, routes, rules, cgroups and units.
func (g guest) traces() string {
	g.T.Helper()
	return g.Sh(`ps -eo comm= | grep -E 'keelson|kube|containerd|etcd|coredns|pause|demo|metrics|balancer|pod-network|runc' || :
		findmnt -rno TARGET | grep -v '^/run/credentials/' | sort
		ip -o link | cut -d: -f2; ip -o -4 address | cut -d' ' -f2-7; ip route; ip rule; ip netns; nft list ruleset
		find /sys/fs/cgroup -type d \( -name '*kube*' -o -name '*keelson*' \)
		systemctl list-units --all --no-legend '*keelson*' 'kubepods*' 'cri-containerd*'; find /etc/systemd /run/systemd/system -name '*keelson*'`)
}

// lastWords is a pod that needs two seconds for its hook and three to end in good order, and keeps a record on the host.
const lastWords = `{apiVersion: v1, kind: Pod, metadata: {name: last-words}, spec: {
  containers: [{name: sh, image: "localhost/demo:1", imagePullPolicy: Never, securityContext: {runAsUser: 0},
    lifecycle: {preStop: {exec: {command: [/busybox, sh, -c, "/busybox sleep 2; echo hook >>/out/record"]}}},
    volumeMounts: [{name: busybox, mountPath: /busybox}, {name: out, mountPath: /out}],
    command: [/busybox, sh, -c, "trap '/busybox sleep 3; echo ended >>/out/record; exit' TERM; echo began >>/out/record; /busybox sleep 999999 & wait"]}],
  volumes: [{name: busybox, hostPath: {path: /usr/bin/busybox}}, {name: out, hostPath: {path: /srv/last-words}}]}}`

// claimant is a pod that the profile hardened admits, with a volume of each kind.
func claimant(name string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {
  containers: [{name: demo, image: "localhost/demo:1", imagePullPolicy: Never, volumeMounts: [{name: claim, mountPath: /claim}, {name: scratch, mountPath: /scratch}],
    securityContext: {runAsNonRoot: true, runAsUser: 65532, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}],
  volumes: [{name: claim, persistentVolumeClaim: {claimName: %[1]s}}, {name: scratch, emptyDir: {}}]}}`, name)
}

func (g guest) apply(objects []byte) {
	g.T.Helper()
	g.Pipe(append([]byte("---\n"), objects...), "keelson", "kubectl", "apply", "-f", "-")
}

func (g guest) awaitPod(name string, flags ...string) {
	g.T.Helper()
	g.Kubectl(append([]string{"wait", "--for", "condition=Ready", "--timeout", patience.String(), "pod/" + name}, flags...)...)
}
