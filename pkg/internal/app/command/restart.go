package command

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
)

func (a *app) restartCommand() *cli.Command {
	names := slices.Concat(components.Children(), components.StaticPods())
	return &cli.Command{
		Name: "restart", Usage: "restart one component, and wait until the node is healthy", ArgsUsage: "COMPONENT",
		Description: "Components: " + strings.Join(names, ", ") + ". Other containers keep running.",
		Flags:       nodeFlags(timeoutFlag(5 * time.Minute)),
		Before: func(c *cli.Context) error {
			if name := c.Args().First(); c.NArg() != 1 || !slices.Contains(names, name) {
				return cmdutil.Usagef(c, "name one of: %s%s", strings.Join(names, ", "), cmdutil.DidYouMean(name, names))
			}
			return nil
		},
		Action: a.onNode(func(ctx context.Context, c *cli.Context, on local) error {
			name, caller := c.Args().First(), a.caller(c, on.layout)
			err := caller.Await(ctx, func(ctx context.Context) error { return caller.RestartComponent(ctx, name) }, func() bool { return true })
			if err == nil {
				a.progressf("%s is restarted, and the node is healthy.", name)
			}
			return err
		}),
	}
}
