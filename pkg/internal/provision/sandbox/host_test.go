package sandbox_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

func TestHostsAreBlankAndApart(t *testing.T) {
	box, hosts := up(t, sandbox.Options{Hosts: 2})
	sh(t, hosts[0], "touch /etc/mine /var/lib/mine /var/log/mine /tmp/mine /run/mine /dev/mine /dev/shm/mine")
	equal(t, "files on host2", sh(t, hosts[1], "find /var/lib /var/log /var/tmp /tmp /dev/shm -mindepth 1; ls /run"), "lock\nsandbox")
	for _, path := range []string{"/etc/mine", "/dev/mine", box.Dir(), "/.machine"} {
		fails(t, hosts[1], "test", "-e", path)
	}
	if run(t, hosts[0], "cat", "/etc/machine-id") == run(t, hosts[1], "cat", "/etc/machine-id") {
		t.Error("two hosts have one machine id")
	}
	equal(t, "mounts that are not shared", sh(t, hosts[0], "grep -v shared: /proc/self/mountinfo || true"), "")
	contains(t, fails(t, hosts[0], "chmod", "u+x", "/usr/local/bin/keelson"), "Read-only")
	equal(t, "processes in the root of the v2 hierarchy", sh(t, hosts[0], `
		for dir in /sys/fs/cgroup /sys/fs/cgroup/unified; do
			if [ -e $dir/cgroup.controllers ]; then
				cat $dir/cgroup.procs
				[ $dir != /sys/fs/cgroup ] || cmp $dir/cgroup.controllers $dir/cgroup.subtree_control
			fi
		done`), "")
}

func TestPowerCut(t *testing.T) {
	box, hosts := up(t, sandbox.Options{Hosts: 2})
	host, other := hosts[0], hosts[1].PID()
	const identity = "cat /etc/machine-id /etc/hosts /etc/kept /var/lib/kept /var/log/kept /tmp/kept"
	sh(t, host, "echo kept | tee -a /etc/hosts /etc/kept /var/lib/kept /var/log/kept /tmp/kept /run/lost; rm /etc/resolv.conf")
	disk, boot := sh(t, host, identity), run(t, host, "cat", "/proc/sys/kernel/random/boot_id")
	cmd, _ := startScript(t.Context(), t, host, "trap '' TERM; echo; exec sleep 3600")

	check(t, host.PowerCut(t.Context()))
	_ = cmd.Wait()
	equal(t, "exit code of a command", cmd.ProcessState.ExitCode(), 137)
	equal(t, "pid", host.PID(), 0)
	equal(t, "a command finds the host off", errors.Is(host.Command(t.Context(), "true").Run(), sandbox.ErrOff), true)
	check(t, host.PowerCut(t.Context()))

	check(t, box.Up(t.Context()))
	equal(t, "disk", sh(t, host, identity), disk)
	equal(t, "pid of the other host", hosts[1].PID(), other)
	equal(t, "same boot id", run(t, host, "cat", "/proc/sys/kernel/random/boot_id") == boot, false)
	fails(t, host, "test", "-e", "/run/lost")
	fails(t, host, "test", "-e", "/etc/resolv.conf")
}

func TestPowerCutOfStuckProcesses(t *testing.T) {
	box, hosts := up(t, sandbox.Options{Hosts: 1})
	suspended, _ := startScript(t.Context(), t, hosts[0], "echo; exec sleep 3600")
	check(t, suspended.Process.Signal(syscall.SIGSTOP))
	sh(t, hosts[0], `
		sleep 3600 >/dev/null 2>&1 &
		cd /sys/fs/cgroup
		if [ -d freezer ]; then
			mkdir freezer/paused; echo $! >freezer/paused/cgroup.procs; echo FROZEN >freezer/paused/freezer.state
		else
			mkdir paused; echo $! >paused/cgroup.procs; echo 1 >paused/cgroup.freeze
		fi`)
	check(t, hosts[0].PowerCut(t.Context()))
	equal(t, "pid", hosts[0].PID(), 0)
	check(t, suspended.Process.Signal(syscall.SIGCONT))
	_ = suspended.Wait()
	check(t, box.Up(t.Context()))
}

func TestConcurrentUp(t *testing.T) {
	box := create(t, sandbox.Options{Hosts: 1})
	pids := make([]int, 4)
	var calls sync.WaitGroup
	for i := range pids {
		calls.Go(func() {
			if err := box.Up(t.Context()); err != nil {
				t.Error(err)
			}
			pids[i] = box.Hosts()[0].PID()
		})
	}
	calls.Wait()
	equal(t, "inits", len(slices.Compact(pids)), 1)
}

func TestMinimal(t *testing.T) {
	if _, err := exec.LookPath("nft"); err != nil {
		t.Skip("a minimal host needs the machine's nft")
	}
	box, hosts := up(t, sandbox.Options{Hosts: 1, Minimal: true})
	host := hosts[0]
	var files []string
	check(t, filepath.WalkDir(host.Root()+"/", func(_ string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{"proc", "sys", "run"}, entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case entry.Type().IsRegular() && !strings.Contains(entry.Name(), ".so"):
			files = append(files, entry.Name())
		}
		return nil
	}))
	slices.Sort(files)
	equal(t, "files", strings.Join(files, " "), "hostname hosts keelson mount nft resolv.conf umount")

	run(t, host, "nft", "add", "table", "inet", "example")
	contains(t, run(t, host, "nft", "list", "ruleset"), "table inet example")
	run(t, host, "mount", "-t", "tmpfs", "tmpfs", "/tmp")
	run(t, host, "umount", "/tmp")
	_, code := try(t, host, "sh")
	equal(t, "exit code of sh", code, 127)

	check(t, os.WriteFile(host.Root()+"/kept", nil, 0o600))
	check(t, host.PowerCut(t.Context()))
	check(t, box.Up(t.Context()))
	_, err := os.Stat(host.Root() + "/kept")
	check(t, err)
}
