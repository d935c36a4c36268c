package apply

import (
	"os"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/render"
)

// WriteFiles makes the directories and files match. Static pods are written one by one, each when what it needs is up.
func (t *Target) WriteFiles() error {
	for _, dir := range t.Dirs {
		if err := durable.MkdirAll(dir.Path, dir.Mode); err != nil {
			return err
		}
		if err := os.Chmod(dir.Path, dir.Mode); err != nil {
			return err
		}
	}
	// Side by side, the files share the journal's commits.
	var group errgroup.Group
	for _, file := range t.Files {
		group.Go(func() error { return WriteFile(file) })
	}
	return group.Wait()
}

// WriteLinks makes the links match. Their targets must be in place.
func (t *Target) WriteLinks() error {
	var group errgroup.Group
	for _, link := range t.Links {
		group.Go(func() error { return durable.Symlink(link.Target, link.Path) })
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
	return durable.Write(file.Path, file.Mode, func(out *os.File) error {
		if err := out.Chown(uid, gid); err != nil {
			return err
		}
		_, err := out.Write(file.Content)
		return err
	})
}
