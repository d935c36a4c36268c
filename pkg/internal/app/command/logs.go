package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
)

func childLogs() []string {
	return append([]string{layout.OwnLog}, components.Children()...)
}

func (a *app) logNames() []string {
	names := slices.Concat(childLogs(), components.StaticPods())
	for _, definition := range a.Stacks {
		if definition.StaticPod != "" {
			names = append(names, definition.Name)
		}
	}
	return append(names, coredns.Name, component.MetricsServer)
}

func logOf(l layout.Layout, name string) logs.Source {
	if slices.Contains(childLogs(), name) {
		return logs.Child(l, name)
	}
	return logs.Pod(l, name)
}

func (a *app) logsCommand() *cli.Command {
	names := a.logNames()
	return &cli.Command{
		Name: "logs", Usage: "print a component's log, or the supervisor's", ArgsUsage: "[COMPONENT]",
		Description: "Components: " + strings.Join(names, ", ") + ".",
		Flags: nodeFlags(
			&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "go on printing new lines", DisableDefaultText: true},
			&cli.IntFlag{Name: "lines", Aliases: []string{"n"}, Usage: "print the last `N` lines; -1 is all", Value: 200}),
		Action: func(c *cli.Context) error {
			name := cmp.Or(c.Args().First(), layout.OwnLog)
			if c.NArg() > 1 || !slices.Contains(names, name) {
				return cmdutil.Usagef(c, "name one of: %s%s", strings.Join(names, ", "), cmdutil.DidYouMean(name, names))
			}
			l, err := a.nodeLayout(c)
			if err != nil {
				return err
			}
			if err := needRoot("reading a node's logs"); err != nil {
				return err
			}
			if err := logOf(l, name).Print(c.Context, a.stdout, c.Int("lines"), c.Bool("follow")); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		},
	}
}
