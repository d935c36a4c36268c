package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// mountDev gives the host a /dev of its own, so that nothing made there lands on the machine.
func mountDev(protocol.Host) error {
	if err := mountNew("tmpfs", "/dev", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	err := errors.Join(
		mountNew("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,gid=5"),
		mountNew("tmpfs", "/dev/shm", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"),
	)
	if err != nil {
		return err
	}
	if err := mountNew("mqueue", "/dev/mqueue", kernelFlags, ""); err != nil && !errors.Is(err, unix.ENODEV) {
		return err
	}
	for _, device := range []struct {
		path               string
		major, minor, mode uint32
		optional           bool
	}{
		{"/dev/null", 1, 3, 0o666, false},
		{"/dev/zero", 1, 5, 0o666, false},
		{"/dev/full", 1, 7, 0o666, false},
		{"/dev/random", 1, 8, 0o666, false},
		{"/dev/urandom", 1, 9, 0o666, false},
		{"/dev/kmsg", 1, 11, 0o644, false},
		{"/dev/tty", 5, 0, 0o666, false},
		{"/dev/net/tun", 10, 200, 0o666, true},
		{"/dev/fuse", 10, 229, 0o666, true},
	} {
		if _, err := os.Stat(machineRoot + device.path); err != nil && device.optional {
			continue
		}
		if err := makeDevice(device.path, unix.S_IFCHR, device.mode, unix.Mkdev(device.major, device.minor)); err != nil {
			return err
		}
	}
	return errors.Join(
		symlink("pts/ptmx", "/dev/ptmx"), symlink("/proc/self/fd", "/dev/fd"), symlink("/proc/self/fd/0", "/dev/stdin"),
		symlink("/proc/self/fd/1", "/dev/stdout"), symlink("/proc/self/fd/2", "/dev/stderr"), nameBtrfsDevice(),
	)
}

// nameBtrfsDevice adds the device under /var/lib if that is btrfs: the kubelet stats it to find its disk.
func nameBtrfsDevice() error {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter("/var/lib"))
	if err != nil || len(mounts) == 0 || mounts[0].FSType != "btrfs" || !strings.HasPrefix(mounts[0].Source, "/dev/") {
		return err
	}
	var stat unix.Stat_t
	if unix.Stat(machineRoot+mounts[0].Source, &stat) != nil {
		return nil
	}
	return makeDevice(mounts[0].Source, unix.S_IFBLK, 0, stat.Rdev)
}

func makeDevice(path string, kind, mode uint32, number uint64) error {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = unix.Mknod(path, kind, int(number))
	}
	if err == nil {
		err = unix.Chmod(path, mode)
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	return nil
}
