package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/cgroup"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

const (
	kernelFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	privateDir  = "/run/sandbox"
)

// maskedSysctls are kernel-wide values for which a host gets plain files.
func maskedSysctls() []string {
	return []string{
		// The kubelet sets these.
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
		// Cilium sets these.
		"kernel/unprivileged_bpf_disabled", "kernel/timer_migration",
		// Installers and tuning guides set these.
		"fs/file-max", "fs/inotify/max_user_instances", "fs/inotify/max_user_watches",
		"kernel/core_pattern", "kernel/pid_max", "kernel/keys/maxkeys", "kernel/keys/maxbytes",
		"vm/max_map_count", "vm/swappiness",
	}
}

func mountProc(protocol.Host) error {
	// The kernel lets a pod with a user namespace mount proc only if a proc without masked paths is visible.
	for _, target := range []string{"/proc", privateDir + "/proc"} {
		if err := mountNew("proc", target, kernelFlags, ""); err != nil {
			return err
		}
	}
	// A profile may set any sysctl, and nearly all outside net are the machine's.
	for _, path := range []string{"sys/abi", "sys/debug", "sys/dev", "sys/fs", "sys/kernel", "sys/user", "sys/vm", "sysrq-trigger"} {
		if path = "/proc/" + path; bind(path, path) == nil { // a kernel need not have them all
			if err := readOnly(path); err != nil {
				return err
			}
		}
	}
	// This sysctl belongs to the host's own pid namespace.
	const lastPID = "/proc/sys/kernel/ns_last_pid"
	if err := bind(privateDir+lastPID, lastPID); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, key := range maskedSysctls() {
		value, err := os.ReadFile("/proc/sys/" + key)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if err := maskSysctl(key, value, 0o644); err != nil {
			return err
		}
	}
	// A new boot id is how programs on the host learn that the power was cut.
	bootID, err := os.ReadFile("/proc/sys/kernel/random/uuid")
	if err != nil {
		return err
	}
	return maskSysctl("kernel/random/boot_id", bootID, 0o444)
}

func maskSysctl(key string, value []byte, mode fs.FileMode) error {
	file := filepath.Join(privateDir, strings.ReplaceAll(key, "/", "."))
	if err := os.WriteFile(file, value, mode); err != nil {
		return err
	}
	return bind(file, "/proc/sys/"+key)
}

func mountSys(host protocol.Host) error {
	if err := mountNew("sysfs", "/sys", kernelFlags, ""); err != nil {
		return err
	}
	// Module parameters and device settings are the machine's.
	if err := readOnly("/sys"); err != nil {
		return err
	}
	if _, v2 := host.Cgroups[cgroup.Root]; !v2 {
		if err := mountCgroupV1Root(); err != nil {
			return err
		}
	}
	// A bind of the namespace's root is what a new mount would give, with no options that could reach the
	// superblock, which the machine shares.
	for target, dir := range host.Cgroups {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		if err := bind(machineRoot+dir, target); err != nil {
			return err
		}
	}
	return nil
}

// mountCgroupV1Root makes the directory of hierarchies, with links such as cpu to cpu,cpuacct.
func mountCgroupV1Root() error {
	if err := mountNew("tmpfs", cgroup.Root, kernelFlags, "mode=755"); err != nil {
		return err
	}
	entries, err := os.ReadDir(machineRoot + cgroup.Root)
	if err != nil {
		return fmt.Errorf("list the cgroup hierarchies: %w", err)
	}
	for _, entry := range entries {
		path := filepath.Join(cgroup.Root, entry.Name())
		if target, err := os.Readlink(machineRoot + path); err == nil {
			if err := symlink(target, path); err != nil {
				return err
			}
		}
	}
	return nil
}
