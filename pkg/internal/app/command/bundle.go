package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/bundle"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/scaffold"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func (a *app) bundleCommand() *cli.Command {
	return &cli.Command{
		Name: "bundle", Usage: "write a binary that also contains images, for offline sites and distributions", ArgsUsage: "OUTPUT", Before: oneArgument("the binary to write"),
		Description: "Every node that runs the result imports the images at its start, with nothing to pull.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "binary", Usage: "the `FILE` that go build made of another distribution", DefaultText: "this program"},
			&cli.StringSliceFlag{Name: "image", Usage: "an OCI or docker image archive `FILE` to add", KeepSpace: true},
			&cli.StringSliceFlag{Name: "pull", Usage: "an `IMAGE` to fetch, as the config's registries say, and add"},
			requiredFlag("fetch and add every image that the config needs from outside"), configFileFlag(),
		},
		Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
			output, archives := c.Args().First(), c.StringSlice("image")
			if c.IsSet("pull") || c.Bool("required") {
				dir, err := os.MkdirTemp(filepath.Dir(output), ".keelson-pull-") // /tmp is often too small
				if err != nil {
					return err
				}
				defer func() { _ = os.RemoveAll(dir) }()
				pulled, err := a.pullImages(ctx, c, dir)
				if err != nil {
					return err
				}
				archives = append(archives, pulled...)
			} else if c.IsSet("config") {
				return cmdutil.Usagef(c, "--config is for --required and --pull")
			}
			if err := bundle.Write(output, payload.Self, cmp.Or(c.String("binary"), payload.Self), archives); err != nil {
				return err
			}
			a.progressf("wrote %s", output)
			return nil
		}),
	}
}

func (a *app) pullImages(ctx context.Context, c *cli.Context, dir string) (archives []string, err error) {
	loaded, err := config.Load(a.sources(c, clusterinfo.Server))
	if err != nil {
		return nil, err
	}
	names := c.StringSlice("pull")
	if c.Bool("required") {
		required, err := a.requiredImages(c)
		if err != nil {
			return nil, err
		}
		for _, image := range required {
			names = append(names, image.Name)
		}
	}
	for _, name := range names {
		a.progressf("pulling %s", name)
		archive, err := bundle.Pull(ctx, registryproxy.NewSource(loaded.Registries, loaded.Spec.Proxy), name, dir)
		if err != nil {
			return nil, err
		}
		archives = append(archives, archive)
	}
	return slices.Compact(slices.Sorted(slices.Values(archives))), nil
}

func (a *app) scaffoldCommand() *cli.Command {
	return &cli.Command{
		Name: "scaffold", Usage: "start a distribution of your own, as a Go module", ArgsUsage: "DIR", Before: oneArgument("a new directory"),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "module", Usage: "its module `PATH`, such as example.com/acme; the last part names the program"},
			&cli.StringFlag{Name: "source", Usage: "the `DIR` with Keelson's source, at the version of this binary"},
		},
		Action: func(c *cli.Context) error {
			for _, name := range []string{"module", "source"} {
				if c.String(name) == "" {
					return cmdutil.Usagef(c, "--%s is missing", name)
				}
			}
			dir := c.Args().First()
			if err := scaffold.Write(dir, c.String("module"), c.String("source")); err != nil {
				return err
			}
			fmt.Fprintf(a.stdout, "Wrote %s. Next: edit main.go there, and run `make`.\n", dir)
			return nil
		},
	}
}
