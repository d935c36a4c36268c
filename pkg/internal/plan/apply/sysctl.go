package apply

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/model/profile"
)

// SetSysctls writes each of the profile's kernel settings that has a different value on the host.
func (t *Target) SetSysctls() error {
	var errs []error
	for _, sysctl := range t.Sysctls {
		if readSysctl(sysctl) == sysctl.Value {
			continue
		}
		file, err := os.OpenFile(filepath.Join("/proc/sys", sysctl.Path), os.O_WRONLY|os.O_TRUNC, 0)
		if err == nil {
			_, err = file.WriteString(sysctl.Value + "\n")
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the profile needs the sysctl %s=%s: %w; set it on the host, or choose another profile", sysctl.Key, sysctl.Value, err))
		}
	}
	return errors.Join(errs...)
}

func readSysctl(sysctl profile.Sysctl) string {
	value, _ := os.ReadFile(filepath.Join("/proc/sys", sysctl.Path))
	return strings.Join(strings.Fields(string(value)), " ")
}

// RaiseFloors raises each of the planned kernel limits that is lower on the host.
func (t *Target) RaiseFloors() (err error) {
	for path, floor := range t.Floors {
		if has, unread := strconv.Atoi(readSysctl(profile.Sysctl{Path: path})); unread == nil && has < floor {
			err = errors.Join(err, os.WriteFile(filepath.Join("/proc/sys", path), []byte(strconv.Itoa(floor)), 0o644))
		}
	}
	return err
}

// ShareRoot makes the host's mounts shared, as systemd does. Otherwise containerd refuses every pod that asks to see later mounts,
// as storage drivers and node-exporter do.
func ShareRoot() error {
	roots, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != "/", false })
	if err != nil || len(roots) == 0 || strings.Contains(roots[len(roots)-1].Optional, "shared:") {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, "")
}
