package apply

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// WriteFiles makes the directories and files match, but for the optional ones. Static pods are written one by one, each
// when what it needs is up.
func (t *Target) WriteFiles() error { return t.write(false) }

// WriteOptional does the same for those that the node can do without.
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
	// Side by side, the files share the journal's commits.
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

// WriteLinks makes the links match. Their targets must be in place.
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
