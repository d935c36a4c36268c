// Package guard keeps what runs in a sandbox from harming the machine. It works on the sandbox's cgroups, so that it also holds for a
// privileged pod, which mounts a /proc of its own.
package guard

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/prometheus/procfs"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/cgroup"
)

// Limit gives a sandbox three quarters of the memory that the machine has available, and half of its process ids. A group that
// has its limits keeps them.
func Limit(group cgroup.Group) error {
	pids, hasPIDs := group.File("pids.max")
	memory, hasMemory := group.File("memory.max", "memory.limit_in_bytes")
	if !hasPIDs || !hasMemory {
		return nil // preflight refuses to start a node on such a machine
	}
	if limit, err := os.ReadFile(pids); err != nil || strings.TrimSpace(string(limit)) != "max" {
		return err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	has, memoryErr := proc.Meminfo()
	ids, idsErr := proc.SysctlInts("kernel.pid_max")
	threads, threadsErr := proc.SysctlInts("kernel.threads-max")
	if err := errors.Join(memoryErr, idsErr, threadsErr); err != nil {
		return err
	}
	if err := os.WriteFile(memory, fmt.Append(nil, *has.MemAvailableBytes/4*3), 0); err != nil {
		return err
	}
	return os.WriteFile(pids, fmt.Append(nil, min(ids[0], threads[0])/2), 0)
}
