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

// The unit starts the committed build, and so that build has to notice when another file has been installed.

// UnitVariable is set by the unit.
const UnitVariable = "_KEELSON_UNIT"

// InUnit reports whether the unit has started this process.
func InUnit() bool { return os.Getenv(UnitVariable) != "" }

// LinkForUnit has the unit start the committed build.
func LinkForUnit(l layout.Layout) error { return atomicfile.Symlink(l.BinDir, l.UnitBinDir) }

// Installed returns the path of the file that a script or package has put on the host, or "".
func Installed(l layout.Layout) string {
	for _, path := range []string{l.LocalFile, l.PackagedFile} {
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

// PassedOver lists the builds that the node has moved on from.
func PassedOver(l layout.Layout) []string {
	content, _ := os.ReadFile(passedOverPath(l))
	return strings.Fields(string(content))
}

// passOver notes builds that a start is not to go back to by itself, and takes the wanted one off that list.
func passOver(l layout.Layout, wanted string, others ...string) error {
	ids := slices.DeleteFunc(append(PassedOver(l), others...), func(id string) bool { return id == wanted || id == "" })
	if len(ids) == 0 {
		return atomicfile.Remove(passedOverPath(l))
	}
	return atomicfile.WriteFile(passedOverPath(l), []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(ids))), "\n")+"\n"), 0o644)
}

// Prefer has the unit try the installed file, even if it was passed over, or start it if the committed build is damaged.
func Prefer(l layout.Layout) error {
	if Committed(l) != "" && !CanFallBack(l, "") {
		if err := atomicfile.Remove(l.UnitBinDir); err != nil {
			return err
		}
	}
	return passOver(l, installedID(l))
}

// StageInstalled makes the installed file the candidate, if it is new. Its caller holds the node's lock.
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
		Code: health.CodeBuildUnusable, Severity: health.Warning, Message: "the installed file cannot be tried, and the node runs the build that it had: " + err.Error(),
		Fix: "install it again, and restart keelson.service",
	}
}
