package apply

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// IsUsers reports whether the user has a file of their own at the path.
func IsUsers(file render.MarkedFile) bool {
	content, _ := os.ReadFile(file.Path)
	return len(content) > 0 && !bytes.Contains(content, []byte(file.Mark))
}

func isOurs(file render.MarkedFile) bool {
	content, err := os.ReadFile(file.Path)
	return err == nil && bytes.Contains(content, []byte(file.Mark))
}

// RemoveAbsent deletes the files that the node wrote earlier and that are no longer in the plan.
func (t *Target) RemoveAbsent(log *slog.Logger) error {
	for _, path := range t.Stale {
		log.Info(fmt.Sprintf("removing %s, which the config no longer asks for", path))
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	for _, file := range t.Absent {
		if !isOurs(file) {
			continue
		}
		log.Info(fmt.Sprintf("removing %s, which the config no longer asks for", file.Path))
		if err := atomicfile.Remove(file.Path); err != nil {
			return err
		}
		if err := atomicfile.SyncDir(filepath.Dir(file.Path)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) removals() (changes []Change) {
	for _, path := range t.Stale {
		changes = append(changes, Change{"remove", path, ""})
	}
	for _, file := range t.Absent {
		if !isOurs(file) {
			continue
		}
		changes = append(changes, Change{"remove", file.Path, ""})
		if file.Pod != "" {
			changes = append(changes, Change{"stop", file.Pod, ""})
		}
	}
	return changes
}

// stale lists each entry of dirs that is not one of files and does not contain one.
func stale(dirs []string, files []render.File) (paths []string) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if !slices.ContainsFunc(files, func(f render.File) bool { return strings.HasPrefix(f.Path+"/", path+"/") }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
