// Package rootfs builds a host's file tree and makes it the root of the calling process, which must be
// alone in a new mount namespace. It reads the machine's files and writes only to the host's disk.
package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

const (
	// machineRoot is where the machine's tree is between the change of root and the end of the boot.
	machineRoot = "/.machine"
	// executablePath is where a host has keelson.
	executablePath = "/usr/local/bin/keelson"
)

// Enter boots the host's file tree. The root changes early, so that from then on no symbolic link on the
// host's disk can lead a write or a mount to the machine's files.
func Enter(host protocol.Host) error {
	// Until now a mount would propagate to a machine whose root is shared.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	root := filepath.Join(host.Disk, "root")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return err
	}
	mountRoot := mountOverlays
	if host.Minimal {
		mountRoot = mountMinimal
	}
	if err := mountRoot(host, root); err != nil {
		return err
	}
	if err := pivot(root); err != nil {
		return err
	}
	for _, step := range []func(protocol.Host) error{
		mountVolumes, mountRun, mountProc, mountSys, mountDev, mountExecutable, writeIdentity,
	} {
		if err := step(host); err != nil {
			return err
		}
	}
	err := unix.Unmount(machineRoot, unix.MNT_DETACH)
	if err == nil {
		err = unix.Rmdir(machineRoot)
	}
	if err != nil {
		return fmt.Errorf("let go of the machine's root: %w", err)
	}
	// Volumes with mount propagation need this. The peer groups are new, so the machine is in none.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func pivot(root string) error {
	if err := os.MkdirAll(root+machineRoot, 0o700); err != nil {
		return err
	}
	if err := unix.PivotRoot(root, root+machineRoot); err != nil {
		return fmt.Errorf("change the root to %s: %w; sandboxes cannot run from an initramfs or a chroot", root, err)
	}
	return os.Chdir("/")
}

// volumes are real directories of the disk, as an overlay cannot be the upper layer of containerd's overlays.
func volumes() map[string]fs.FileMode {
	const public = 0o777 | fs.ModeSticky
	return map[string]fs.FileMode{"/var/lib": 0o755, "/var/log": 0o755, "/var/tmp": public, "/tmp": public}
}

func mountVolumes(host protocol.Host) error {
	for path, mode := range volumes() {
		source := filepath.Join(machineRoot, host.Disk, "volumes", path)
		if err := errors.Join(os.MkdirAll(source, 0o755), os.MkdirAll(path, 0o755)); err != nil {
			return err
		}
		if err := os.Chmod(source, mode); err != nil {
			return err
		}
		if err := bindDisk(source, path); err != nil {
			return err
		}
	}
	return nil
}

func mountRun(protocol.Host) error {
	if err := mountNew("tmpfs", "/run", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	return errors.Join(os.Mkdir("/run/lock", 0o755), symlink("../run", "/var/run"), symlink("../run/lock", "/var/lock"))
}

func mountExecutable(host protocol.Host) error {
	if host.Executable == "" {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(executablePath), 0o755); err != nil {
		return err
	}
	if err := writeOnce(executablePath, "", 0o755); err != nil {
		return err
	}
	if err := bind(machineRoot+host.Executable, executablePath); err != nil {
		return err
	}
	return readOnly(executablePath)
}
