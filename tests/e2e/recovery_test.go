package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

// POWER_CUTS is the number of cuts, and SEED picks their moments.
func TestPowerCutDuringFirstBoot(t *testing.T) {
	t.Parallel()
	cuts, err := strconv.Atoi(os.Getenv("POWER_CUTS"))
	if err != nil || cuts < 1 {
		t.Fatalf("POWER_CUTS is %q; want a number", os.Getenv("POWER_CUTS"))
	}
	seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range cuts {
		// A moment is a short while after so many steps, which spreads the cuts over the boot on a machine
		// of any speed. Each cut has a slice of the steps to itself.
		const bootSteps = 22
		after := int((float64(i) + random.Float64()) / float64(cuts) * bootSteps)
		delay := time.Duration(random.IntN(300)) * time.Millisecond
		t.Run(fmt.Sprintf("seed %d, %s after step %d", seed, delay, after), func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			done := func() [][]string {
				return regexp.MustCompile(`s  (.*\S) +took`).FindAllStringSubmatch(h.file(rig.ServerLog), -1)
			}
			h.StartServer()
			for deadline := time.Now().Add(h.Patience); len(done()) < after; time.Sleep(5 * time.Millisecond) {
				h.Must(expect(time.Now().Before(deadline), "the first boot is stuck"))
			}
			time.Sleep(delay)
			// Ending its init ends the host now; the command takes a tenth of a second to start.
			h.Must(syscall.Kill(h.PID, syscall.SIGKILL))
			h.powerCycle()

			if steps := done(); len(steps) > 0 {
				t.Logf("cut after %d steps, the last being %s", len(steps), steps[len(steps)-1][1])
			}
			const key = "/var/lib/keelson/secrets/ca.key"
			stored, _ := os.ReadFile(h.Path(key))
			h.StartServer()
			h.AwaitHealthy()
			h.DeployDemo()
			h.Equal("a stored CA key is kept", len(stored) == 0 || string(stored) == h.file(key), true)
		})
	}
}

func TestRecovery(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const data = "/var/lib/my data"
	h.configure("  dataDir: " + data + "\n  clusterDomain: corp.test\n  serviceCIDR: 172.30.0.0/24\n  podCIDR: 172.29.0.0/20\n  tlsSANs: [api.example]\n")
	h.Run("hostname", "Host1")
	h.StartServer()
	h.Equal("the node of a host with capitals", h.AwaitHealthy().Node, "host1")
	h.Equal("warnings", len(h.problems("hostname-differs")), 1)
	h.DeployWorkloads()
	h.Contains(h.Run(rig.InClient("resolve", "kubernetes.default.svc.corp.test")...), "172.30.0.1")
	h.Contains(h.Kubectl("get", "pods", "-o", "wide"), " 172.29.0.")
	h.Kubectl("--tls-server-name", "api.example", "get", "nodes")
	ca := h.file(data + "/secrets/ca.crt")
	h.powerCycle()

	h.step("damage to what cannot be derived stops the node", func(h host) {
		for _, name := range []string{"secrets/ca.key", "secrets/etcd/ca.crt", "secrets/sa.key", "secrets/encryption-keys.json", "node.json", "node.key"} {
			path := data + "/" + name
			whole := h.file(path)
			h.Must(os.Truncate(h.Path(path), 40))
			out := h.Fails(1, "keelson", "server")
			h.Contains(out, path+" is damaged")
			h.Equal("the damaged file", h.file(path), whole[:40])
			_, fix, _ := strings.Cut(out, "intact copy: ")
			fix, _, _ = strings.Cut(fix, "\n")
			h.Sh(fix)
			h.Equal("the file after the printed fix", h.file(path), whole)
		}
		h.Run("mv", data+"/etcd/member", data+"/away")
		h.Contains(h.Fails(1, "keelson", "server"), data+"/etcd is damaged")
		h.Run("mv", data+"/away", data+"/etcd/member")
		h.Run("mv", data, "/var/lib/away")
		h.Contains(h.Fails(1, "keelson", "server"), "mount or restore "+data)
		h.Run("mv", "/var/lib/away", data)
		h.Contains(h.Fails(1, "keelson", "server", "--data-dir", "/var/lib/other"), "with its data in "+data, "holds no node")
		h.Contains(h.Fails(2, "keelson", "server", "--node-name", "other"), "nodeName is other, but it was host1")
	})
	h.step("derived files are rebuilt, under another host name and address", func(h host) {
		h.Sh(`find /etc/kubernetes -type f -name '*.key' -exec truncate -s 0 {} +
			find /etc/kubernetes '` + data + `/config' -type f ! -name '*.key' -exec truncate -s 30 {} +
			truncate -s 1000000 '` + data + `'/versions/*/keelson '` + data + `'/versions/*/runc
			rm '` + data + `/bin/bridge'
			hostname renamed; ip addr flush dev eth0; ip addr add 10.99.0.201/24 dev eth0`)
		h.StartServer()
		h.Equal("the node's name", h.AwaitHealthy().Node, "host1")
		h.Equal("warnings", len(h.problems("hostname-differs")), 1)
		h.Equal("nodes", h.Kubectl("get", "nodes", "-o", "name"), "node/host1\n")
		h.Equal("the CA", h.file("/etc/kubernetes/pki/ca.crt"), ca)
		h.AwaitDemo()
		h.Prints(rig.SecretValue, "keelson", "kubectl", "exec", "exposed", "--", "/demo", "cat", "/credentials/password")
		h.checkAddress("10.99.0.201")
	})
	h.step("reset removes the node and nothing else", func(h host) {
		h.Sh(`mkdir -p /srv/precious /var/lib/kubelet/pods/x/mounted; echo mine >/srv/precious/file; echo mine >'` + data + `/notes'
			mount --bind /srv/precious /var/lib/kubelet/pods/x/mounted; ln -s /srv/precious /var/lib/kubelet/pods/x/linked
			nft add table ip theirs`)
		h.Contains(h.Fails(2, "keelson", "reset"), data, "--yes")
		h.Equal("healthy", h.Status().Healthy, true)
		h.Run("keelson", "reset", "--yes")
		h.nothingRuns()
		h.wroteNothing()
		h.Equal("what is kept", h.Sh(`cat /srv/precious/file; ls -A '`+data+`' /etc/keelson | xargs; nft list tables`),
			"mine\n/etc/keelson: config.yaml "+data+": notes\ntable ip theirs\n")
		h.Lacks(h.Sh("cat /proc/mounts; ip link; ip route"), "kubelet", "containerd", "/netns/", "keelson0", "flannel", "veth", "172.30.")

		h.StartServer("--node-ip", "10.99.0.201", "--node-name", "chosen")
		h.Equal("the new node", h.AwaitHealthy().Node, "chosen")
		h.Equal("a new cluster has a new CA", h.file(data+"/secrets/ca.crt") != ca, true)
		h.Contains(h.Fails(1, "keelson", "kubectl", "get", "deployment", "demo"), "NotFound")
	})
	h.step("a purge takes the operator's files too, but nothing behind a mount or a link", func(h host) {
		h.Sh(`cd '` + data + `'; mkdir volumes/nas; mount --bind /srv/precious volumes/nas; ln -s /srv/precious images/linked; echo {} >manifests/.hidden`)
		h.Contains(h.Sh("keelson uninstall --yes --purge 2>&1"), data+"/volumes is kept, because "+data+"/volumes/nas is a mount")
		h.Equal("what is kept", h.Sh(`cat /srv/precious/file; ls -A '`+data+`' | xargs`), "mine\nnotes volumes\n")
		h.Lacks(h.Sh("ls /etc /run /var/log; cat /proc/[0-9]*/comm || :"), "keelson\n", "kube", "containerd-shim", "etcd")
	})
}
