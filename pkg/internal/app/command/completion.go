package command

import (
	"embed"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
)

// The scripts call `keelson __complete`. Unlike the CLI library's own scripts, they never run the line that is being typed.
//
//go:embed completion
var completionScripts embed.FS

func shells() []string { return []string{"bash", "zsh", "fish"} }

func (a *app) completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print a shell's completion script", ArgsUsage: strings.Join(shells(), "|"),
		Description: "For example, in ~/.bashrc: source <(keelson completion bash)",
		Action: func(c *cli.Context) error {
			script, err := completionScripts.ReadFile("completion/keelson." + c.Args().First())
			if err != nil || c.NArg() != 1 {
				return cmdutil.Usagef(c, "name one of: %s", strings.Join(shells(), ", "))
			}
			_, err = a.stdout.Write(script)
			return err
		},
	}
}

// completeCommand takes the words after the program's name, the last one unfinished, and prints its completions.
func (a *app) completeCommand() *cli.Command {
	return &cli.Command{
		Name: "__complete", Hidden: true, SkipFlagParsing: true, HideHelp: true,
		Action: func(c *cli.Context) error {
			words := append([]string{""}, c.Args().Slice()...)
			last := words[len(words)-1]
			for _, candidate := range a.candidates(c.App.Commands, words[1:max(1, len(words)-1)], strings.HasPrefix(last, "-")) {
				if strings.HasPrefix(candidate, last) {
					fmt.Fprintln(a.stdout, candidate)
				}
			}
			return nil
		},
	}
}

func (a *app) candidates(commands []*cli.Command, before []string, isFlag bool) []string {
	command, rest := cmdutil.Descend(commands, before)
	switch {
	case command == nil:
		return cmdutil.CommandNames(commands)
	case isFlag:
		return cmdutil.FlagNames(command.Flags)
	case len(rest) > 0 && (rest[len(rest)-1] == "-o" || rest[len(rest)-1] == "--output"):
		return []string{"text", "json"}
	case command.Name == "logs":
		return a.logNames()
	case command.Name == "completion":
		return shells()
	}
	return cmdutil.CommandNames(command.Subcommands)
}
