// Package facts gathers facts about the host: its kernel, network, resolver and disks. It only reads.
package facts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// The cgroup drivers.
const (
	CgroupfsDriver = "cgroupfs"
	SystemdDriver  = "systemd"
)

// Facts holds everything about a host that the plan or the preflight checks depend on.
type Facts struct {
	Hostname string
	Kernel   string
	Network  Network
	Resolver Resolver

	CgroupV1    bool
	Controllers []string // the cgroup controllers that are on
	Systemd     bool
	SELinux     SELinux

	// CanLowerOOMScore is false without CAP_SYS_RESOURCE, as in some containers.
	CanLowerOOMScore bool
	// OwnsKernel is false in a network namespace, where kernel-wide network settings are read-only.
	OwnsKernel bool

	DataDisk, KubeletDisk Disk
	// Lacks lists which of /etc/passwd, /etc/hosts and /etc/protocols are missing, as on a bare root file system.
	Lacks []string
	// CABundle is the file with the host's trusted roots, if it has one.
	CABundle string
	// Path lists where children find the host's programs.
	Path []string
	// PullEnv holds the proxy and trust variables that image pulls use, by upper-case name.
	PullEnv map[string]string
	// Runtimes holds the programs of the KnownRuntimes that the host has.
	Runtimes map[string]string
	CNI      CNI
}

// Disk is the file system that holds, or will hold, a directory.
type Disk struct {
	Size, Free      uint64
	Overlay, NoExec bool
}

// Programs names the host's programs that a node requires.
func Programs() []string { return []string{"nft", "mount", "umount"} }

// Gather reads the facts. resolvConf may be empty.
func Gather(l layout.Layout, resolvConf string) (Facts, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return Facts{}, err
	}
	facts := Facts{
		Hostname:         unix.ByteSliceToString(name.Nodename[:]),
		Kernel:           unix.ByteSliceToString(name.Release[:]),
		Systemd:          RunsSystemd(),
		SELinux:          ReadSELinux(),
		CanLowerOOMScore: inBoundingSet(unix.CAP_SYS_RESOURCE),
		OwnsKernel:       ownerMayWrite("/proc/sys/net/core/netdev_max_backlog"),
		Lacks:            slices.DeleteFunc([]string{"/etc/passwd", "/etc/hosts", "/etc/protocols"}, exists),
		CABundle:         caBundle(),
		Path:             searchPath(),
		PullEnv:          pullEnv(),
		CNI:              ReadCNI(l),
	}
	facts.Runtimes = findRuntimes(facts.Path)
	var errs [5]error
	facts.Network, errs[0] = ReadNetwork()
	facts.Resolver, errs[1] = ReadResolver("/", resolvConf)
	facts.CgroupV1, facts.Controllers, errs[2] = cgroups()
	facts.DataDisk, errs[3] = ReadDisk(l.ContainerdRoot)
	facts.KubeletDisk, errs[4] = ReadDisk(l.KubeletDir)
	return facts, errors.Join(errs[:]...)
}

// RunsSystemd reports whether systemd is the host's init.
func RunsSystemd() bool { return exists("/run/systemd/system") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func ownerMayWrite(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o200 != 0
}

func inBoundingSet(capability uintptr) bool {
	held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
	return err == nil && held == 1
}

func caBundle() string {
	for _, path := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		if exists(path) {
			return path
		}
	}
	return ""
}

func standardPath() []string {
	return []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
}

// searchPath returns the standard PATH and not the caller's, so that starting from another shell restarts nothing. It adds a directory
// only if the host keeps a required program elsewhere.
func searchPath() []string {
	path := standardPath()
	for _, program := range Programs() {
		if found, err := exec.LookPath(program); err == nil && Find(path, program) == "" {
			path = append(path, filepath.Dir(found))
		}
	}
	return path
}

// Find returns the path of a program, or "" if none of the directories has it.
func Find(dirs []string, program string) string {
	for _, dir := range dirs {
		if found, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return found
		}
	}
	return ""
}

func pullEnv() map[string]string {
	env := map[string]string{}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		for _, spelling := range []string{strings.ToLower(name), name} {
			if value := os.Getenv(spelling); value != "" {
				env[name] = value
			}
		}
	}
	return env
}

func cgroups() (v1 bool, controllers []string, err error) {
	if unified, err := os.ReadFile("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		return false, strings.Fields(string(unified)), nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	for _, mount := range mounts {
		controllers = append(controllers, strings.Split(mount.VFSOptions, ",")...)
	}
	slices.Sort(controllers)
	return true, slices.Compact(controllers), err
}

// ReadDisk looks at the file system of a directory, which need not exist yet.
func ReadDisk(dir string) (Disk, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if dir != "/" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		return ReadDisk(filepath.Dir(dir))
	} else if err != nil {
		return Disk{}, fmt.Errorf("look at the file system of %s: %w", dir, err)
	}
	return Disk{
		Size: stat.Blocks * uint64(stat.Bsize), Free: stat.Bavail * uint64(stat.Bsize),
		Overlay: stat.Type == unix.OVERLAYFS_SUPER_MAGIC, NoExec: stat.Flags&unix.ST_NOEXEC != 0,
	}, nil
}
