package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/tests/internal/rig"
)

// disk is a small file system of a host's own, which outlasts its power cuts.
type disk struct {
	host
	device uint64
}

const dataDir = "/var/lib/keelson"

// newDisk mounts one as the data directory.
func newDisk(h host) disk {
	image := filepath.Join(h.T.TempDir(), "disk")
	_, err := rig.Output(exec.Command("mkfs.ext4", "-q", "-m", "0", "-E", "nodiscard", image, "4G"))
	h.Must(err)
	path, err := rig.Output(exec.Command("losetup", "--find", "--show", image))
	h.Must(err)
	path = strings.TrimSpace(path)
	h.T.Cleanup(func() { h.Must(exec.Command("losetup", "--detach", path).Run()) }) // which takes effect with its last unmount
	var stat unix.Stat_t
	h.Must(unix.Stat(path, &stat))
	d := disk{h, stat.Rdev}
	d.mount()
	return d
}

func (d disk) mount() {
	d.Sh(fmt.Sprintf("mknod /dev/data b %d %d; mkdir -p %s; mount /dev/data %[3]s", unix.Major(d.device), unix.Minor(d.device), dataDir))
}

// fill leaves so many MiB free, until free is called.
func (h host) fill(left int) (free func()) {
	h.Sh(fmt.Sprintf(`cd %s; fallocate -l $(( $(df --output=avail . | tail -n 1) - %d * 1024 - 4096 ))K filler`, dataDir, left))
	if left == 0 {
		h.Sh("cat /dev/zero >>" + dataDir + "/filler 2>/dev/null || :")
	}
	return func() { h.Run("rm", dataDir+"/filler") }
}

func TestDayTwoRepairs(t *testing.T) {
	dayTwo(t)
	h := newHost(t)
	h.Patience *= 2
	const token, variable = "a-chosen-token-6b1f0c9d2e", "a-variable-91c2d7e4"
	h.configure("  token: " + token + "\n  etcd: {extraArgs: [quota-backend-bytes=33554432], extraEnv: {NOTE: " + variable + "}}\n")
	h.StartServer()
	h.AwaitHealthy()
	h.DeployWorkloads()
	h.mark("first")

	h.step("a sound node has no fault, and its support archive no secret", func(h host) {
		h.Lacks(h.Run("keelson", "diagnose", "--archive", "/var/support.tar.gz"), "error:")
		all := h.Sh("tar -xzOf /var/support.tar.gz")
		h.Contains(all, "The cluster is up", "kube-apiserver-host1", "etcd.extraArgs: [hidden]")
		h.Lacks(all, token, variable, rig.SecretValue, "PRIVATE KEY", strings.TrimSpace(h.file(dataDir+"/recovery-key")))
		h.Contains(h.Fails(1, "keelson", "diagnose", "--archive", "/var/support.tar.gz"), "name a new file")
	})
	h.step("etcd's quota is warned of, and one command repairs it", func(h host) {
		// Under a key of its own each, which defragmenting cannot win back.
		write := func(i int) bool {
			return h.Exec(make([]byte, 1<<20), "keelson", "etcdctl", "put", fmt.Sprint("/filler/", i)).Code == 0
		}
		i := 0
		for ; len(h.problems("etcd-quota")) == 0; i++ {
			h.Must(expect(write(i), "etcd is full, and there was no warning"))
		}
		h.Contains(h.Run("keelson", "status"), "more than 80 % of its quota")
		for write(i) {
			i++
		}
		h.Contains(h.Fails(1, "keelson", "status"), "has reached its quota", "keelson repair quota")
		h.hasMarks("first")
		h.Run("keelson", "etcdctl", "del", "--prefix", "/filler/")
		h.Run("keelson", "repair", "quota")
		h.mark("second")
		h.AwaitHealthy()
	})
	h.step("etcd is defragmented when that is worthwhile", func(h host) {
		for i := 0; len(h.problems("etcd-quota")) == 0; i++ {
			h.Pipe(make([]byte, 1<<20), "keelson", "etcdctl", "put", fmt.Sprint("/filler/", i))
		}
		h.Sh(`keelson etcdctl compact "$(keelson etcdctl del --prefix /filler/ -w fields | sed -n 's/"Revision" : //p')"`)
		h.Prints("defragmenting etcd", "cat", ownLog)
		h.Eventually("the warning to end", func() error { return expect(len(h.problems("etcd-quota")) == 0, "it stands") })
	})
	h.step("containerd's damaged database is named, and set aside", func(h host) {
		h.damage("server", dataDir+"/containerd/io.containerd.metadata.v1.bolt/meta.db", "keelson repair containerd")
		h.Run("keelson", "repair", "containerd", "--yes")
		h.Contains(h.Sh("head -n 1 "+dataDir+"/containerd/set-aside-*/io.containerd.metadata.v1.bolt/meta.db"), "damaged")
		h.DeployDemo()
	})
	h.step("a lone server's damaged database is named, and restored", func(h host) {
		saved := strings.TrimSpace(h.Run("keelson", "snapshot", "save"))
		h.damage("server", dataDir+"/etcd/member/snap/db", "keelson snapshot restore")
		h.Contains(h.Fails(1, "keelson", "snapshot", "save"), "etcd cannot read")
		h.Equal("snapshots", h.Sh("ls -A "+dataDir+"/snapshots"), filepath.Base(saved)+"\n")
		h.Run("keelson", "snapshot", "restore", filepath.Base(saved), "--yes")
		h.hasMarks("first", "second")
		h.Contains(h.Sh("head -n 1 "+dataDir+"/etcd/set-aside-*/member/snap/db"), "damaged")
	})
}

func TestDayTwoFullDisk(t *testing.T) {
	dayTwo(t)
	h := newHost(t)
	newDisk(h)
	h.StartServer()
	h.AwaitHealthy()
	saved := strings.TrimSpace(h.Run("keelson", "snapshot", "save"))
	repack(h, "/var/next")
	listing := func() string { return h.Sh("cd " + dataDir + "; ls -A versions snapshots; ls | grep -v filler") }
	before := listing()
	for _, left := range []int{200, 0} {
		free := h.fill(left)
		h.Contains(h.Fails(1, "keelson", "upgrade", "/var/next"), "Nothing was changed")
		said := h.Fails(1, "keelson", "snapshot", "save")
		h.Equal("the cause is named in "+said, regexp.MustCompile(`MiB free|no space left`).MatchString(said), true)
		h.Contains(h.Sh("keelson diagnose || :"), "MiB free")
		free()
		h.Equal("the data directory", listing(), before)
	}
	h.Run("keelson", "snapshot", "verify", saved)
	h.AwaitHealthy()
	h.checkWritable()
}
