package sandbox_test

import (
	"os"
	"testing"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

// The machine of these tests is itself a host, which nothing else changes meanwhile and which can be made to
// look like a user's: a shared root, a node installed, programs on mounts of their own.

const describeMachine = `
	cat /proc/self/mountinfo /proc/net/route /proc/sys/net/ipv4/ip_forward
	uname -n
	ls /sys/class/net /run /dev /dev/shm /etc /opt/volume
	if command -v nft >/dev/null; then nft list ruleset; fi`

const describeLeftovers = `
	find /sys/fs/cgroup ` + sandbox.DefaultDir + ` -type d | sort
	cat /proc/[0-9]*/comm 2>/dev/null | grep -c keelson`

func TestMachineIsLeftAlone(t *testing.T) {
	_, hosts := up(t, sandbox.Options{Hosts: 1})
	machine := hosts[0]
	sh(t, machine, `
		mkdir -p /etc/kubernetes /etc/keelson /etc/cni /var/lib/kubelet /var/log/pods /run/systemd /opt/volume `+sandbox.DefaultDir+`
		touch /etc/kubernetes/admin.conf /run/systemd/resolv.conf
		ln -sf /run/systemd/resolv.conf /etc/resolv.conf
		mount -t tmpfs tmpfs /opt/volume
		echo seen >/opt/volume/file`)
	before, clean := sh(t, machine, describeMachine), sh(t, machine, describeLeftovers)

	createNested(t, machine, "0")
	run(t, machine, "keelson", "nested", "up")
	for _, path := range []string{"/etc/kubernetes", "/etc/keelson", "/etc/cni", "/var/lib/kubelet", "/var/log/pods", "/run/systemd"} {
		run(t, machine, inner("test ! -e "+path)...)
	}
	equal(t, "file on another mount", run(t, machine, inner("cat /opt/volume/file")...), "seen")
	run(t, machine, append(inner("sh -ec"), `
		touch /etc/new /dev/new /dev/shm/new /run/new /opt/volume/new
		mount -t tmpfs tmpfs /var/lib
		echo 1 >/proc/sys/net/ipv4/ip_forward
		for dir in /sys/fs/cgroup/ /sys/fs/cgroup/*/; do [ ! -e $dir/cgroup.procs ] || mkdir -p $dir/kubepods/pod; done`)...)
	equal(t, "the machine while the sandbox runs", sh(t, machine, describeMachine), before)
	equal(t, "the machine's resolv.conf", run(t, machine, "cat", "/etc/resolv.conf"), "")

	const mountPoint = sandbox.DefaultDir + "/inner/data"
	sh(t, machine, "mkdir "+mountPoint+"; mount --bind /opt/volume "+mountPoint)
	contains(t, fails(t, machine, "keelson", "nested", "remove"), mountPoint+" is a mount point")
	run(t, machine, "umount", mountPoint)

	run(t, machine, "keelson", "nested", "remove")
	equal(t, "the machine afterwards", sh(t, machine, describeMachine), before)
	eventually(t, machine, "sh", "-c", `test "$(`+describeLeftovers+`)" = "$0"`, clean)
}

func TestUpAfterMachineRestart(t *testing.T) {
	box, hosts := up(t, sandbox.Options{Hosts: 1})
	machine := hosts[0]
	createNested(t, machine, "0")
	api := run(t, machine, "keelson", "nested", "up")
	run(t, machine, inner("touch /etc/kept")...)

	check(t, machine.PowerCut(t.Context()))
	check(t, box.Up(t.Context()))
	contains(t, fails(t, machine, inner("true")...), "is off")
	equal(t, "API address", run(t, machine, "keelson", "nested", "up"), api)
	run(t, machine, inner("test -e /etc/kept")...)
}

func TestKernelWideValuesAreMasked(t *testing.T) {
	_, hosts := up(t, sandbox.Options{Hosts: 1})
	for _, key := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
	} {
		path := "/proc/sys/" + key
		// Made sure of first, so that a broken mask fails the test and not the machine.
		if fsType := run(t, hosts[0], "stat", "-f", "-c", "%T", path); fsType != "tmpfs" {
			t.Fatalf("%s is on %s", path, fsType)
		}
		before, err := os.ReadFile(path)
		check(t, err)
		equal(t, key+" on the host", sh(t, hosts[0], "echo 12345 >"+path+"; cat "+path), "12345")
		after, err := os.ReadFile(path)
		check(t, err)
		equal(t, key+" on the machine", string(after), string(before))
	}
	contains(t, sh(t, hosts[0], "grep ' /sys ' /proc/self/mountinfo"), " ro,")
}

func TestASandboxCannotUseUpTheMachine(t *testing.T) {
	_, hosts := up(t, sandbox.Options{Hosts: 1})
	machine := hosts[0]
	createNested(t, machine, "0")
	run(t, machine, "keelson", "nested", "up")
	const find = `limit() { find /sys/fs/cgroup -regextype egrep -regex ".*/keelson-sandbox-inner-[^/]*/($1)"; }
		memory=$(limit 'memory.max|memory.limit_in_bytes') pids=$(limit pids.max)
		`
	sh(t, machine, find+`
		test $(($(cat $memory) / 1024)) -le $(awk '/^MemTotal/ { print int($2 * 3 / 4) }' /proc/meminfo)
		test $(cat $pids) -le $(($(cat /proc/sys/kernel/pid_max) / 2))`)

	// With the real limits, a guard that fails would take the machine with it.
	const hog, forks = `head -c 200M /dev/zero | tail | wc -c | grep -qx 209715200`, `for i in $(seq 200); do sleep 2 & done; wait`
	for _, script := range []string{hog, forks} {
		run(t, machine, append(inner("sh -ec"), script)...)
	}
	sh(t, machine, find+`echo 150M >$memory; echo 150 >$pids`)
	run(t, machine, append(inner("sh -c"), `for file in $(find /sys/fs/cgroup -name pids.max -o -name memory.max); do echo max >$file; done
		for file in $(find /sys/fs/cgroup -name memory.limit_in_bytes); do echo -1 >$file; done; true`)...)
	for _, script := range []string{hog, forks} {
		fails(t, machine, append(inner("sh -ec"), script)...)
	}
}

// On a hybrid machine this checks the layout only, as the controllers belong to the v1 hierarchies.
func TestMachineWithOnlyCgroupV2(t *testing.T) {
	_, hosts := up(t, sandbox.Options{Hosts: 1})
	machine := hosts[0]
	createNested(t, machine, "0")
	if _, code := try(t, machine, "sh", "-c", "cd /sys/fs/cgroup; test -e cgroup.controllers || test -d unified"); code != 0 {
		t.Skip("the kernel has no cgroup v2 hierarchy mounted")
	}
	sh(t, machine, `
		[ ! -e /sys/fs/cgroup/cgroup.controllers ] || exit 0
		mkdir /run/v2
		mount --bind /sys/fs/cgroup/unified /run/v2
		mount --make-private /run/v2
		umount -R /sys/fs/cgroup
		mount --bind /run/v2 /sys/fs/cgroup`)
	run(t, machine, "keelson", "nested", "up")
	equal(t, "mounts, cgroups of init and a command, and processes in the root", run(t, machine, append(inner("sh -ec"), `
		grep cgroup /proc/self/mountinfo | cut -d' ' -f4,5
		grep -h ^0:: /proc/1/cgroup /proc/self/cgroup
		cd /sys/fs/cgroup
		cat cgroup.procs
		cmp cgroup.controllers cgroup.subtree_control`)...), "/ /sys/fs/cgroup\n0::/init\n0::/init")
	run(t, machine, "keelson", "nested", "remove")
	equal(t, "cgroups left", sh(t, machine, "find /sys/fs/cgroup -name 'keelson-*'"), "")
}
