package command

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/bundle"
	"keelson.dev/keelson/pkg/internal/payload"
	"keelson.dev/keelson/pkg/internal/scaffold"
)

func (a *app) bundleCommand() *cli.Command {
	return &cli.Command{
		Name: "bundle", Usage: "put this file's payload, and image archives, onto a build", ArgsUsage: "OUTPUT", Before: oneArgument("the file to write"),
		Description: "Every node that runs the result imports the images at its start, with nothing to pull.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "binary", Usage: "the `FILE` that go build made of another distribution", DefaultText: "this program"},
			&cli.StringSliceFlag{Name: "image", Usage: "an OCI or docker image archive `FILE` to add", KeepSpace: true},
		},
		Action: func(c *cli.Context) error {
			output := c.Args().First()
			if err := bundle.Write(output, payload.Self, cmp.Or(c.String("binary"), payload.Self), c.StringSlice("image")); err != nil {
				return err
			}
			a.progressf("wrote %s", output)
			return nil
		},
	}
}

func (a *app) scaffoldCommand() *cli.Command {
	return &cli.Command{
		Name: "scaffold", Usage: "start a distribution of your own, as a Go module", ArgsUsage: "DIR", Before: oneArgument("a new directory"),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "module", Usage: "its module `PATH`, such as example.com/acme; the last part names the program"},
			&cli.StringFlag{Name: "source", Usage: "the `DIR` with Keelson's source, at the version of this file"},
		},
		Action: func(c *cli.Context) error {
			for _, name := range []string{"module", "source"} {
				if c.String(name) == "" {
					return usagef(c, "--%s is missing", name)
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
