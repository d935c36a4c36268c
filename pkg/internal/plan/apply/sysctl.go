package apply

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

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
