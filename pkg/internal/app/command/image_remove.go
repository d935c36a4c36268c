package command

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func (a *app) imageRemoveCommand() *cli.Command {
	return &cli.Command{
		Name: "rm", Usage: "delete images from this node, also imported ones", ArgsUsage: "NAME...", Flags: nodeFlags(cmdutil.YesFlag()),
		Action: func(c *cli.Context) error {
			if !c.Args().Present() {
				return cmdutil.Usagef(c, "name an image, as `keelson image list` shows it")
			}
			return a.removeImages(c, func(in images.Inventory) (chosen []images.Image, err error) {
				for _, name := range c.Args().Slice() {
					image, err := in.Choose(name)
					if err != nil {
						return nil, err
					}
					chosen = append(chosen, image)
				}
				return chosen, nil
			})
		},
	}
}

func (a *app) imagePruneCommand() *cli.Command {
	return &cli.Command{
		Name: "prune", Usage: "delete the images that were pulled and that no container uses; keep imported ones", Flags: nodeFlags(cmdutil.YesFlag()),
		Action: func(c *cli.Context) error {
			return a.removeImages(c, func(in images.Inventory) ([]images.Image, error) { return in.Unused(), nil })
		},
	}
}

func (a *app) removeImages(c *cli.Context, choose func(images.Inventory) ([]images.Image, error)) error {
	l, err := a.nodeLayout(c)
	if err != nil {
		return err
	}
	return a.withImages(c, func(store *images.Store) error {
		inventory, err := store.Inventory(c.Context, l.Imported, render.OwnImages)
		if err != nil {
			return err
		}
		doomed, err := choose(inventory)
		if err != nil {
			return err
		} else if len(doomed) == 0 {
			a.progressf("There is no image to delete.")
			return nil
		}
		var names []string
		for _, image := range doomed {
			names = append(names, image.Name)
		}
		if err := a.confirm(c, "deletes "+strings.Join(names, ", ")+" from this node"); err != nil {
			return err
		}
		for _, image := range doomed {
			if err := store.Remove(c.Context, image); err != nil {
				return err
			}
			fmt.Fprintln(a.stdout, image.Name)
		}
		return store.Remember(c.Context, l.Imported)
	})
}
