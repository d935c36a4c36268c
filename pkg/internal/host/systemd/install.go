package systemd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"keelson.dev/keelson/packaging"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// The directories of the operator's units and of packages' units.
const (
	LocalUnits    = "/etc/systemd/system"
	PackagedUnits = "/usr/lib/systemd/system"

	wanted = LocalUnits + "/multi-user.target.wants"
)

func units() []string { return []string{Unit, shutdownUnit} }

func rolePath(l layout.Layout) string { return filepath.Join(l.ConfDir, "role") }

// Role returns the role that the unit was given, or "".
func Role(l layout.Layout) clusterinfo.Role {
	// The first release's install script wrote the role into the unit file.
	for _, path := range []string{rolePath(l), filepath.Join(LocalUnits, Unit)} {
		content, _ := os.ReadFile(path)
		if found := regexp.MustCompile(`(?m)^(?:ROLE="?|ExecStart=\S*/keelson )(server|agent)\b`).FindSubmatch(content); found != nil {
			return clusterinfo.Role(found[1])
		}
	}
	return ""
}

// SetRole gives the service its role. OpenRC's service reads the same file.
func SetRole(l layout.Layout, role clusterinfo.Role) error {
	if _, err := os.Stat(rolePath(l)); err == nil && Role(l) == role {
		return nil
	}
	return atomicfile.WriteFile(rolePath(l), []byte("ROLE="+role+"\n"), 0o644)
}

func isOurs(unit []byte) bool {
	return bytes.HasPrefix(unit, []byte("# Installed by Keelson")) || bytes.HasPrefix(unit, []byte("# Written by install.sh"))
}

// Install writes the units and enables the node's unit. If packaged is set, it uses the package's units instead of writing its own.
func (s Systemd) Install(ctx context.Context, l layout.Layout, role clusterinfo.Role, packaged bool, log *slog.Logger) error {
	if err := SetRole(l, role); err != nil {
		return err
	}
	for _, unit := range units() {
		if err := placeUnit(LocalUnits, unit, packaged, log); err != nil {
			return err
		}
	}
	if err := s.conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("have systemd read the units: %w", err)
	}
	if _, _, err := s.conn.EnableUnitFilesContext(ctx, []string{Unit}, false, true); err != nil {
		return fmt.Errorf("enable %s: %w", Unit, err)
	}
	// systemd does not sync the link, and a power cut must not disable the node.
	return atomicfile.SyncDir(wanted)
}

// Disable keeps the next boot from starting the node.
func (s Systemd) Disable(ctx context.Context) error {
	if status, err := s.status(ctx, Unit); err != nil || status.LoadState != "loaded" {
		return err
	} else if _, err := s.conn.DisableUnitFilesContext(ctx, []string{Unit}, false); err != nil {
		return fmt.Errorf("disable %s: %w", Unit, err)
	} else if err := atomicfile.SyncDir(wanted); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Enabled reports whether the next boot starts the node.
func Enabled() bool {
	_, err := os.Stat(filepath.Join(wanted, Unit))
	return err == nil
}

func placeUnit(dir, unit string, packaged bool, log *slog.Logger) error {
	path := filepath.Join(dir, unit)
	if target, _ := os.Readlink(path); target == os.DevNull {
		return fmt.Errorf("%s is masked; run `systemctl unmask %[1]s` first", unit)
	}
	if have, err := os.ReadFile(path); err == nil && !isOurs(have) {
		aside := path + time.Now().Format(".20060102-150405")
		if err := atomicfile.Rename(path, aside); err != nil {
			return err
		}
		log.Info(fmt.Sprintf("Your %s is now %s. Put what you need of it into a drop-in, with `systemctl edit %[1]s`.", unit, aside))
	}
	if packaged {
		return atomicfile.Remove(path)
	}
	content, err := packaging.Unit(unit)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(path, content, 0o600) // as the CIS benchmark asks
}

// Restart restarts the supervisor, and returns when the node is up. Meanwhile it logs what the node is waiting for.
func (s Systemd) Restart(ctx context.Context, log *slog.Logger) error {
	done := make(chan string, 1)
	if _, err := s.conn.RestartUnitContext(ctx, Unit, "replace", done); err != nil {
		return fmt.Errorf("start %s: %w", Unit, err)
	}
	tick := time.NewTicker(5 * time.Second)
	defer tick.Stop()
	for last := ""; ; {
		select {
		case result := <-done:
			if result != "done" {
				return fmt.Errorf("%s has not started (%s)", Unit, result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
			if property, err := s.conn.GetServicePropertyContext(ctx, Unit, "StatusText"); err == nil {
				if text, _ := property.Value.Value().(string); text != last && text != "" {
					last = text
					log.Info(text)
				}
			}
		}
	}
}

// Uninstall stops and disables the units, and removes those that Install wrote. Drop-ins and the role stay.
func (s Systemd) Uninstall(ctx context.Context) error {
	for _, unit := range units() {
		if err := s.Stop(ctx, unit); err != nil {
			return err
		}
		_ = s.conn.ResetFailedUnitContext(ctx, unit) // fails if the unit is not loaded
	}
	if err := s.Disable(ctx); err != nil {
		return err
	}
	for _, unit := range units() {
		if have, _ := os.ReadFile(filepath.Join(LocalUnits, unit)); isOurs(have) {
			if err := atomicfile.Remove(filepath.Join(LocalUnits, unit)); err != nil {
				return err
			}
		}
	}
	return errors.Join(removeSliceDropIns(), s.conn.ReloadContext(ctx))
}
