package systemd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

func TestPlaceUnit(t *testing.T) {
	for name, c := range map[string]struct {
		have     string
		packaged bool
		files    int
	}{
		"the first release's":      {"# Written by install.sh, which replaces it.\n", false, 1},
		"the operator's is kept":   {"[Service]\n", false, 2},
		"the package's takes over": {"# Installed by Keelson\n", true, 0},
		"also from the operator's": {"[Service]\n", true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, Unit)
			if err := os.WriteFile(path, []byte(c.have), 0o644); err != nil {
				t.Fatal(err)
			}
			for range 2 {
				if err := placeUnit(dir, Unit, c.packaged, logtext.To(t.Output())); err != nil {
					t.Fatal(err)
				}
			}
			if entries, _ := os.ReadDir(dir); len(entries) != c.files {
				t.Errorf("the directory holds %v", entries)
			}
			l := layout.New("/data")
			unit, _ := os.ReadFile(path)
			for _, part := range []string{"PATH=" + l.UnitBinDir + ":", launcher.UnitVariable + "=1", "EnvironmentFile=-" + rolePath(l)} {
				if strings.Contains(string(unit), part) == c.packaged {
					t.Errorf("%q, in:\n%s", part, unit)
				}
			}
		})
	}
}

func TestAMaskedUnitStaysMasked(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(os.DevNull, filepath.Join(dir, Unit)); err != nil {
		t.Fatal(err)
	} else if err := placeUnit(dir, Unit, false, logtext.To(t.Output())); err == nil || !strings.Contains(err.Error(), "systemctl unmask") {
		t.Errorf("got %v", err)
	}
}
