package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// The systemd unit starts the committed build, so that build must notice when a different binary has been installed.

// UnitVariable is the environment variable that the systemd unit sets.
const UnitVariable = "_KEELSON_UNIT"

// InUnit reports whether the unit has started this process.
func InUnit() bool { return os.Getenv(UnitVariable) != "" }

// LinkForUnit creates the link through which the unit starts the committed build.
func LinkForUnit(l layout.Layout) error { return atomicfile.Symlink(l.BinDir, l.UnitBinDir) }

// Installed returns the path of the binary that the install script or a package put on the host, or "".
func Installed(l layout.Layout) string {
	for _, path := range l.Binaries() {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

func passedOverPath(l layout.Layout) string { return filepath.Join(l.VersionsDir, "passed-over") }

func installedID(l layout.Layout) string {
	file, err := payload.Open(Installed(l))
	if err != nil {
		return ""
	}
	defer file.Close()
	return file.ID()
}

// PassedOver lists the outdated builds, which a start does not go back to automatically.
func PassedOver(l layout.Layout) []string {
	content, _ := os.ReadFile(passedOverPath(l))
	return strings.Fields(string(content))
}

// passOver adds others to the list of outdated builds, and takes wanted off that list.
func passOver(l layout.Layout, wanted string, others ...string) error {
	ids := slices.DeleteFunc(append(PassedOver(l), others...), func(id string) bool { return id == wanted || id == "" })
	if len(ids) == 0 {
		return atomicfile.Remove(passedOverPath(l))
	}
	return atomicfile.WriteFile(passedOverPath(l), []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(ids))), "\n")+"\n"), 0o644)
}

// Prefer makes the unit try the installed binary, even if that binary is listed as outdated. If the committed build is damaged, the
// unit starts the installed binary directly.
func Prefer(l layout.Layout) error {
	if Committed(l) != "" && !CanFallBack(l, "") {
		if err := atomicfile.Remove(l.UnitBinDir); err != nil {
			return err
		}
	}
	return passOver(l, installedID(l))
}

// StageInstalled makes the installed binary the candidate, if that binary is new. The caller must hold the node's lock.
func StageInstalled(l layout.Layout) error {
	path := Installed(l)
	if path == "" {
		return nil
	}
	file, err := payload.Open(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer file.Close()
	t, _ := readTrial(l)
	if file.ID() == Committed(l) || file.ID() == t.Candidate || slices.Contains(PassedOver(l), file.ID()) {
		return nil
	} else if err := Stage(l, file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// NotStaged is the warning for an error of StageInstalled.
func NotStaged(err error) health.Problem {
	return health.Problem{
		Code: health.CodeBuildUnusable, Severity: health.Warning, Message: "the installed binary cannot be tried, so the node runs its current build: " + err.Error(),
		Fix: "install it again, and restart keelson.service",
	}
}
