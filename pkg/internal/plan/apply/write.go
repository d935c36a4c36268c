package apply

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// WriteFiles creates or updates the planned directories and files, except the optional ones. It does not write static pods: each of
// those is written when its dependencies are up.
func (t *Target) WriteFiles() error { return t.write(false) }

// WriteOptional is like WriteFiles, for the directories and files that the node can run without.
func (t *Target) WriteOptional() error { return t.write(true) }

func (t *Target) write(optional bool) error {
	var errs []error
	for _, dir := range t.Dirs {
		if slices.Contains(t.optional, dir.Path) != optional {
			continue
		} else if err := makeDir(dir); err != nil && !optional {
			return err
		} else if err != nil {
			errs = append(errs, err)
		}
	}
	// Write concurrently, so that the files share the file system's journal commits.
	var group errgroup.Group
	for _, file := range t.Files {
		if slices.Contains(t.optional, file.Path) == optional {
			group.Go(func() error { return WriteFile(file) })
		}
	}
	return errors.Join(append(errs, group.Wait())...)
}

func makeDir(dir render.Dir) error {
	if err := atomicfile.MkdirAll(dir.Path, dir.Mode); err != nil {
		return err
	} else if info, err := os.Stat(dir.Path); err != nil || info.Mode().Perm() == dir.Mode {
		return err
	}
	return os.Chmod(dir.Path, dir.Mode)
}

// WriteLinks creates or updates the planned links. Their targets must already exist.
func (t *Target) WriteLinks() error {
	var group errgroup.Group
	for _, link := range t.Links {
		group.Go(func() error { return atomicfile.Symlink(link.Target, link.Path) })
	}
	return group.Wait()
}

// WriteFile replaces one file, if it differs in content, mode or owner.
func WriteFile(file render.File) error {
	if _, differs := compare(file); !differs {
		return nil
	}
	uid, gid, err := ownerOf(file)
	if err != nil {
		return err
	}
	return atomicfile.Write(file.Path, file.Mode, func(out *os.File) error {
		if err := out.Chown(uid, gid); err != nil {
			return err
		}
		_, err := out.Write(file.Content)
		return err
	})
}
