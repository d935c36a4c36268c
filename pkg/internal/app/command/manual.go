package command

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
)

// manualCommand writes a page for the program, and one for each of its commands, into a directory.
func (a *app) manualCommand() *cli.Command {
	return &cli.Command{
		Name: "__man", Hidden: true, HideHelp: true, ArgsUsage: "DIR",
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 {
				return cmdutil.Usagef(c, "name a directory")
			}
			index := &cli.App{Name: a.Name, Usage: c.App.Usage, UsageText: a.Name + " COMMAND [OPTION...]"}
			pages := []*cli.App{index}
			for _, command := range c.App.VisibleCommands() {
				if command.Name == "help" {
					continue
				}
				page := &cli.App{
					Name: a.Name + "-" + command.Name, Usage: command.Usage, Description: command.Description, Flags: command.Flags, Commands: command.Subcommands,
					UsageText: strings.TrimSpace(a.Name + " " + command.Name + " " + command.ArgsUsage),
				}
				pages = append(pages, page)
				index.Commands = append(index.Commands, &cli.Command{Name: command.Name, Usage: command.Usage + "; see " + page.Name + "(1)"})
			}
			for _, page := range pages {
				text, err := page.ToManWithSection(1)
				if err != nil {
					return err
				} else if err := os.WriteFile(filepath.Join(c.Args().First(), page.Name+".1"), []byte(text), 0o644); err != nil {
					return err
				}
			}
			return nil
		},
	}
}
