package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func mount(source, target, fsType string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fsType, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", cmp.Or(source, "with new flags"), target, err)
	}
	return nil
}

// mountNew mounts a file system that has no device, and makes its mount point.
func mountNew(fsType, target string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return mount(fsType, target, fsType, flags, options)
}

func bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

// bindDisk binds a directory without the nosuid and nodev that a machine's /var often has.
func bindDisk(source, target string) error {
	if err := bind(source, target); err != nil {
		return err
	}
	return mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT, "")
}

// readOnly restricts one mount. Without MS_BIND it would change the file system under every mount of it.
func readOnly(target string) error {
	return mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
}

// symlink leaves alone whatever is at path already.
func symlink(target, path string) error {
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// writeOnce leaves alone whatever is at path already.
func writeOnce(path, content string, mode fs.FileMode) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	return os.WriteFile(path, []byte(content), mode)
}

// once runs a step of the first boot, again if need be, until it has succeeded and left its marker.
func once(marker string, step func() error) error {
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	if err := step(); err != nil {
		return err
	}
	return os.WriteFile(marker, nil, 0o600)
}
