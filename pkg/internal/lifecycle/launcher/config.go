package launcher

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// saveConfig keeps a copy of the profile's files for a build. A candidate replaces those files, so going back to the build restores
// them before anything else.

func saveConfig(l layout.Layout, id string, names []string) error {
	dir := filepath.Join(l.SavedConfigDir, id)
	if err := errors.Join(atomicfile.MkdirAll(l.SavedConfigDir, 0o700), os.RemoveAll(dir)); err != nil {
		return err
	}
	return copyFiles(l.K8sConfigDir, dir, names)
}

func restoreConfig(l layout.Layout, id string) error {
	var names []string
	dir := filepath.Join(l.SavedConfigDir, id)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return copyFiles(dir, l.K8sConfigDir, names)
}

func copyFiles(from, to string, names []string) error {
	for _, name := range names {
		info, err := os.Stat(filepath.Join(from, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		content, readErr := os.ReadFile(filepath.Join(from, name))
		if err := cmp.Or(err, readErr); err != nil {
			return err
		} else if err := atomicfile.WriteFile(filepath.Join(to, name), content, info.Mode().Perm()); err != nil {
			return err
		}
	}
	return nil
}
