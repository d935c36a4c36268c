package teardown

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

// fakeHost is a host whose root is a temporary directory. Its mounts, processes and network exist only in memory.
// Paths in the tests are relative to that root, and the node's data directory is "data".
type fakeHost struct {
	t    *testing.T
	root string
	node *Node
	log  string

	// mounts lists absolute paths. Detaching one moves its files to "unmounted". A stuck one cannot be detached.
	mounts []string
	stuck  string

	running []process.Info
	details map[int]processDetails
	// did lists what was done to processes, the network and systemd.
	did []string
}

func newHost(t *testing.T) *fakeHost {
	root, err := filepath.EvalSymlinks(t.TempDir())
	h := &fakeHost{t: t, root: root, details: map[int]processDetails{}}
	h.must(err)
	h.node = &Node{layout: layout.Under(root, "data"), machine: h, log: logtext.New(func(entry logtext.Entry) {
		h.log += strings.ReplaceAll(entry.Text, root+"/", "") + "\n"
	})}
	return h
}

// The files of a server. A reset deletes ownFiles, and keeps the others unless it purges. Nothing ever deletes othersFiles.
const (
	ownFiles = `data/etcd/member/db data/containerd/layer data/secrets/ca.key data/versions/1/keelson data/config/kubelet.conf
		etc/kubernetes/admin.conf etc/kubernetes/pki/ca.crt etc/kubernetes/manifests/kube-apiserver.yaml
		var/lib/kubelet/pods/1/etc-hosts var/lib/cni/results/keelson-1-eth0 var/log/pods/1/0.log var/log/keelson/keelson.log run/keelson/runc/state`
	keptFiles = `data/volumes/claim/table data/snapshots/daily data/recovery-key data/images/app.tar data/manifests/app.yaml
		var/log/kubernetes/audit/audit.log`
	configFiles = `etc/keelson/config.yaml`
	othersFiles = `data/notes.txt etc/kubernetes/mine.conf etc/cni/net.d/87-podman.conflist opt/cni/bin/bridge
		var/lib/cni/results/podman-1-eth0 var/lib/containerd/layer var/lib/docker/layer run/containerd/state var/log/syslog`
	recordFiles = `data/node.json etc/kubernetes/keelson.json`
)

func newServer(t *testing.T, edit ...func(*nodestate.Record)) *fakeHost {
	h := newHost(t)
	record := nodestate.Record{Role: clusterinfo.Server, NodeName: "one", CgroupDriver: "cgroupfs", Fixed: clusterinfo.Fixed{
		ClusterDomain: "cluster.local",
		ServiceCIDR:   clusterinfo.Ranges{netip.MustParsePrefix("10.43.0.0/16")}, PodCIDR: clusterinfo.Ranges{netip.MustParsePrefix("10.42.0.0/16")},
	}}
	for _, change := range edit {
		change(&record)
	}
	h.must(record.Save(h.node.layout))
	h.write(ownFiles, keptFiles, configFiles, othersFiles)
	return h
}

func (h *fakeHost) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *fakeHost) at(path string) string { return filepath.Join(h.root, path) }

func paths(lists ...string) []string { return strings.Fields(strings.Join(lists, " ")) }

func (h *fakeHost) write(lists ...string) {
	for _, path := range paths(lists...) {
		h.must(os.MkdirAll(filepath.Dir(h.at(path)), 0o700))
		h.must(os.WriteFile(h.at(path), []byte(path), 0o600))
	}
}

// link replaces a path with a symlink to a directory that holds one file, named "file".
func (h *fakeHost) link(path, target string) {
	h.write(target + "/file")
	h.must(os.RemoveAll(h.at(path)))
	h.must(os.Symlink(h.at(target), h.at(path)))
}

// mount adds mounts that each hold one file, named "file".
func (h *fakeHost) mount(points ...string) {
	for _, point := range points {
		h.write(point + "/file")
		h.mounts = append(h.mounts, h.at(point))
	}
}

// has checks that exactly these files and links exist.
func (h *fakeHost) has(lists ...string) {
	h.t.Helper()
	missing := paths(lists...)
	h.must(filepath.WalkDir(h.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		} else if path = strings.TrimPrefix(path, h.root+"/"); !slices.Contains(missing, path) {
			h.t.Errorf("%s is left", path)
		}
		missing = slices.DeleteFunc(missing, func(other string) bool { return other == path })
		return nil
	}))
	if len(missing) > 0 {
		h.t.Errorf("these are gone: %s", missing)
	}
}

func (h *fakeHost) said(text string) {
	h.t.Helper()
	if !strings.Contains(h.log, text) {
		h.t.Errorf("the log lacks %q:\n%s", text, h.log)
	}
}

func (h *fakeHost) hasDone(want string) {
	h.t.Helper()
	if got := strings.Join(h.did, ", "); got != want {
		h.t.Errorf("got %q, want %q", got, want)
	}
}

func (h *fakeHost) hasMounts(want ...string) {
	h.t.Helper()
	if got := strings.ReplaceAll(strings.Join(h.mounts, " "), h.root+"/", ""); got != strings.Join(want, " ") {
		h.t.Errorf("the mounts are %q, want %q", got, want)
	}
}

func (h *fakeHost) mountPoints() ([]string, error) { return slices.Clone(h.mounts), nil }

func (h *fakeHost) detach(points []string) {
	for _, point := range points {
		if point == h.stuck {
			continue
		}
		aside := filepath.Join(h.root, "unmounted", filepath.Base(point))
		h.must(os.MkdirAll(filepath.Dir(aside), 0o700))
		h.must(os.Rename(point, aside))
		h.must(os.Mkdir(point, 0o700))
		h.mounts = slices.DeleteFunc(h.mounts, func(other string) bool { return strings.HasPrefix(other+"/", point+"/") })
	}
}

func (h *fakeHost) processes() ([]process.Info, error) { return slices.Clone(h.running), nil }

func (h *fakeHost) inspect(pid int) processDetails { return h.details[pid] }

func (h *fakeHost) do(words ...any) error {
	h.did = append(h.did, strings.TrimSpace(fmt.Sprintln(words...)))
	return nil
}

func (h *fakeHost) kill(_ context.Context, id process.ID) error { return h.do("kill", -id.PID) }

func (h *fakeHost) removeNetwork(podCIDR clusterinfo.Ranges) error { return h.do("remove", podCIDR) }

func (h *fakeHost) removeCilium() error { return h.do("remove Cilium") }

func (h *fakeHost) stopUnit(_ context.Context, name string) error { return h.do("stop", name) }

// start adds a process. Its id is negated, so that it can never be that of a real process.
func (h *fakeHost) start(id, parent int, name string, details processDetails) {
	h.running = append(h.running, process.Info{ID: process.ID{PID: -id}, Parent: -parent, Name: name})
	h.details[-id] = details
}

func TestWhatEachCommandKeeps(t *testing.T) {
	ctx := t.Context()
	for name, test := range map[string]struct {
		run  func(*Node) error
		left []string
	}{
		"stop":              {func(n *Node) error { return n.Stop(ctx, true) }, []string{recordFiles, ownFiles, keptFiles, configFiles}},
		"clear":             {func(n *Node) error { return n.Clear(ctx) }, []string{recordFiles, strings.TrimSuffix(ownFiles, "run/keelson/runc/state"), keptFiles, configFiles}},
		"reset":             {func(n *Node) error { return n.Reset(ctx, false) }, []string{keptFiles, configFiles}},
		"reset --purge":     {func(n *Node) error { return n.Reset(ctx, true) }, []string{configFiles}},
		"uninstall":         {func(n *Node) error { return n.Uninstall(ctx, false) }, []string{keptFiles, configFiles}},
		"uninstall --purge": {func(n *Node) error { return n.Uninstall(ctx, true) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := newServer(t)
			for range 2 {
				h.must(test.run(h.node))
				h.has(append(test.left, othersFiles)...)
			}
		})
	}
}

func TestResetDeletesARecoveryKeyOnlyIfNoSnapshotCanNeedIt(t *testing.T) {
	h := newServer(t)
	h.write("data/no-snapshot-yet")
	h.must(h.node.Reset(t.Context(), false))
	h.has(keptFiles, configFiles, othersFiles)
	h.said("the recovery key is kept")
	h.said("the volumes in data/volumes are kept")

	h = newServer(t)
	h.write("data/no-snapshot-yet")
	h.must(os.RemoveAll(h.at("data/snapshots")))
	h.must(h.node.Reset(t.Context(), false))
	h.has(strings.Replace(keptFiles, "data/snapshots/daily data/recovery-key", "", 1), configFiles, othersFiles)
}

func TestNothingIsDeletedThroughASymlink(t *testing.T) {
	h := newServer(t)
	h.link("data/containerd", "disk/images")
	h.link("data/volumes", "disk/volumes")
	h.link("etc/keelson", "disk/config")
	h.link("var/lib/kubelet/pods/1/home", "home/user")
	h.link("data/snapshots/offsite", "disk/snapshots")
	h.must(os.Symlink(h.at("nowhere"), h.at("data/bin")))
	h.must(h.node.Uninstall(t.Context(), true))
	h.has(othersFiles, "disk/images/file disk/volumes/file disk/config/file home/user/file disk/snapshots/file")
	h.said("data/containerd is a link; what it leads to, disk/images, is kept")
}

func TestResetUnmountsBeforeItDeletes(t *testing.T) {
	h := newServer(t)
	h.mount("var/lib/kubelet/pods/1/nfs", "var/lib/kubelet/pods/1/nfs/nested", "var/lib/kubelet/other", "data/containerd/rootfs", "var/lib/kubelet-of-theirs")
	h.must(h.node.Reset(t.Context(), false))
	h.has(keptFiles, configFiles, othersFiles,
		"unmounted/nfs/file unmounted/nfs/nested/file unmounted/other/file unmounted/rootfs/file var/lib/kubelet-of-theirs/file")
	h.hasMounts("var/lib/kubelet-of-theirs")
}

func TestADiskForOneOfTheNodesDirectoriesIsEmptiedAndStaysMounted(t *testing.T) {
	h := newServer(t)
	h.mount("data/etcd")
	h.must(h.node.Reset(t.Context(), false))
	h.has(keptFiles, configFiles, othersFiles)
	h.hasMounts("data/etcd")
}

func TestPurgeLeavesATreeThatHoldsAMount(t *testing.T) {
	h := newServer(t)
	h.mount("data/volumes/nas", "data/snapshots", "data/images-of-theirs")
	h.must(h.node.Reset(t.Context(), true))
	h.has(configFiles, othersFiles, "data/volumes/claim/table data/volumes/nas/file data/snapshots/daily data/snapshots/file data/images-of-theirs/file")
	h.hasMounts("data/volumes/nas", "data/snapshots", "data/images-of-theirs")
	h.said("data/volumes is kept, because data/volumes/nas is a mount")
}

func TestAMountThatWillNotGoStopsTheResetUntilItHasGone(t *testing.T) {
	for _, point := range []string{"var/lib/kubelet/pods/1/stuck", "data/containerd/stuck"} {
		h := newServer(t)
		h.mount(point)
		h.stuck = h.at(point)
		if err := h.node.Reset(t.Context(), false); err == nil || !strings.Contains(err.Error(), "cannot unmount "+h.stuck) {
			t.Fatalf("got %v", err)
		}
		h.stuck = ""
		h.must(h.node.Reset(t.Context(), false))
		h.has(keptFiles, configFiles, othersFiles, "unmounted/stuck/file")
	}
}

func TestStopUnmountsOnlyWhatPodsHad(t *testing.T) {
	h := newServer(t)
	h.mount("var/lib/kubelet", "var/lib/kubelet/pods/1/volume", "var/lib/kubelet/plugins/kubernetes.io/csi", "run/keelson/containerd/rootfs",
		"var/lib/kubelet/mine", "run/containerd/task", "data/volumes/nas")
	h.must(h.node.Stop(t.Context(), true))
	h.hasMounts("var/lib/kubelet", "var/lib/kubelet/mine", "run/containerd/task", "data/volumes/nas")
	h.hasDone("")
}

func TestStopKillsOnlyTheNodesOwnProcessesChildrenFirst(t *testing.T) {
	h := newServer(t)
	shimOf := func(socket string) processDetails {
		return processDetails{"/usr/bin/containerd-shim-runsc-v1", "shim\x00-address\x00" + socket + "\x00", true}
	}
	ours := h.at("data/versions/1/keelson")
	h.start(10, 1, "kubelet", processDetails{ours, "", true})
	h.start(11, 1, "containerd-shim", shimOf(h.node.layout.ContainerdSocket))
	h.start(12, 11, "nginx", processDetails{})
	h.start(13, 12, "worker", processDetails{})

	h.start(20, 1, "containerd", processDetails{"/usr/bin/containerd", "", true})
	h.start(21, 1, "containerd-shim", shimOf("/run/containerd/containerd.sock"))
	h.start(22, 21, "postgres", processDetails{})
	h.start(23, 1, "kubelet", processDetails{ours, "", false}) // a node in a sandbox
	h.start(24, 1, "kubectl", processDetails{ours, "", true})
	h.start(25, 1, "kubelet", processDetails{h.at("data/versions-of-theirs/kubelet"), "", true})
	h.must(h.node.Stop(t.Context(), false))
	h.hasDone("kill 13, kill 12, kill 11, kill 10")
}

func TestCiliumsLeftoversGoOnlyFromANodeThatRanIt(t *testing.T) {
	const cilium = "etc/cni/net.d/05-cilium.conflist opt/cni/bin/cilium-cni run/cilium/state"
	h := newServer(t, func(r *nodestate.Record) { r.OtherCNI, r.CgroupDriver = clusterinfo.Cilium, facts.SystemdDriver })
	h.write(cilium)
	h.must(h.node.Reset(t.Context(), false))
	h.has(keptFiles, configFiles, othersFiles)
	h.hasDone("remove 10.42.0.0/16, remove Cilium, stop kubepods.slice")

	h = newServer(t)
	h.write(cilium)
	h.must(h.node.Reset(t.Context(), false))
	h.has(keptFiles, configFiles, othersFiles, cilium)
	h.hasDone("remove 10.42.0.0/16")
}

func TestAnotherDistributionIsLeftAlone(t *testing.T) {
	const theirs = `etc/kubernetes/admin.conf etc/kubernetes/pki/ca.crt etc/kubernetes/manifests/etcd.yaml
		var/lib/kubelet/config.yaml var/log/pods/1/0.log var/log/kubernetes/audit.log`
	h := newHost(t)
	h.write(theirs, "data/node.json data/etcd/member/db")
	h.mount("var/lib/kubelet/pods/1/volume")
	h.must(h.node.Uninstall(t.Context(), true))
	h.has(theirs, "var/lib/kubelet/pods/1/volume/file")
	h.hasMounts("var/lib/kubelet/pods/1/volume")
	h.hasDone("")
	h.said("leaving another distribution's files and rules alone")
}

func TestADataDirectoryWithoutANodeIsPurgedOnlyIfItIsTheDefault(t *testing.T) {
	const unknown, kept = "data/etcd/member/db data/config/settings", "data/volumes/claim/table data/snapshots/daily data/recovery-key"
	h := newHost(t)
	h.write(unknown, kept)
	h.must(h.node.Reset(t.Context(), true))
	h.must(h.node.Uninstall(t.Context(), true))
	h.said("data holds no node")
	h.must(h.node.uninstall(t.Context(), false, true))
	h.has(unknown, kept)

	h.must(h.node.uninstall(t.Context(), true, true))
	h.has(unknown)
}
