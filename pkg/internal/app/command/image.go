package command

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/images"
)

func (a *app) imageCommand() *cli.Command {
	return &cli.Command{Name: "image", Usage: "import, list and delete images, and ask registries for them", Subcommands: []*cli.Command{
		{
			Name: "import", Usage: "import OCI or docker archives (plain, gzip or zstd), and keep them from being garbage-collected",
			ArgsUsage: "FILE... (- is standard input)", Flags: nodeFlags(),
			Action: func(c *cli.Context) error {
				if !c.Args().Present() {
					return cmdutil.Usagef(c, "name an image archive")
				}
				return a.withImages(c, func(store *images.Store) error {
					l, err := a.nodeLayout(c)
					if err != nil {
						return err
					}
					for _, file := range c.Args().Slice() {
						if err := a.importArchive(c.Context, store, file); err != nil {
							return err
						} else if err := store.Remember(c.Context, l.Imported); err != nil {
							return err
						}
					}
					return nil
				})
			},
		},
		{
			Name: "list", Aliases: []string{"ls"}, Usage: "list the node's images, or those that a config needs from outside",
			Flags: nodeFlags(cmdutil.OutputFlag(), requiredFlag("list the images that the config, its manifests and its charts need; it needs no node")),
			Action: func(c *cli.Context) error {
				if c.Bool("required") {
					return a.listRequired(c)
				}
				return a.withImages(c, func(store *images.Store) error { return a.listImages(c, store) })
			},
		},
		a.imageCheckCommand(),
		a.imageRemoveCommand(),
		a.imagePruneCommand(),
	}}
}

func (a *app) withImages(c *cli.Context, use func(*images.Store) error) error {
	l, err := a.nodeLayout(c)
	if err != nil {
		return err
	}
	if err := needRoot("working with a node's images"); err != nil {
		return err
	}
	runtime, err := cri.Connect(l.ContainerdSocket)
	if err != nil {
		return err
	}
	defer runtime.Close()
	if runtime.Check(c.Context) != nil {
		return fmt.Errorf("containerd is not running; see `keelson status`. An archive that is put into %s is imported when the node starts", l.ImagesDir)
	}
	store, err := images.NewStore(runtime.Conn())
	if err != nil {
		return err
	}
	return use(store)
}

func (a *app) importArchive(ctx context.Context, store *images.Store, path string) error {
	source := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	names, err := store.Import(ctx, path, source)
	if err != nil {
		return fmt.Errorf("import %s: %w", path, err)
	}
	for _, name := range names {
		fmt.Fprintln(a.stdout, name)
	}
	return nil
}

func (a *app) listImages(c *cli.Context, store *images.Store) error {
	images, err := store.List(c.Context)
	if err != nil {
		return err
	}
	return a.print(c, images, func() {
		rows := [][]string{{"NAME", "ID", "SIZE", "PINNED"}}
		for _, i := range images {
			pinned := map[bool]string{true: "yes", false: "no"}[i.Pinned]
			rows = append(rows, []string{i.Name, fmt.Sprintf("%.19s", i.ID), fmt.Sprintf("%.1f MB", float64(i.Size)/1e6), pinned})
		}
		a.table(rows)
	})
}

func requiredFlag(usage string) cli.Flag {
	return &cli.BoolFlag{Name: "required", Usage: usage, DisableDefaultText: true}
}

func (a *app) listRequired(c *cli.Context) error {
	required, err := a.requiredImages(c)
	if err != nil {
		return err
	}
	return a.print(c, required, func() {
		for _, image := range required {
			fmt.Fprintln(a.stdout, image.Name)
		}
	})
}
