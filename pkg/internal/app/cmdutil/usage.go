package cmdutil

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/model/token"
)

// CommandArgs ends the usage of a command whose arguments are another command, flags included.
const CommandArgs = "[--] [COMMAND...]"

// Root builds a program from commands. The caller passes the program's error to ExitCode.
func (t Terminal) Root(name, usage, version string, commands []*cli.Command) *cli.App {
	makeStrict(commands)
	return &cli.App{
		CustomAppHelpTemplate: "{{.Metadata.help}}", Metadata: map[string]any{"help": overview{name, usage, commands}},
		Name: name, HelpName: name, Usage: usage, Commands: commands,
		Flags:  []cli.Flag{SwitchFlag("version", "print the version")},
		Reader: t.In, Writer: t.Out, ErrWriter: t.Err,
		DisableSliceFlagSeparator: true, // the config package knows which lists have commas in their values
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {},
		Action: func(c *cli.Context) error {
			if c.Bool("version") {
				fmt.Fprintln(t.Out, name, version)
				return nil
			}
			return chooseCommand(c)
		},
	}
}

// Run runs a program with os.Args.
func Run(ctx context.Context, root *cli.App, args []string) error {
	return root.RunContext(ctx, append(args[:1:1], FlagsFirst(root.Commands, args[1:])...))
}

// makeStrict turns every kind of wrong usage into an ErrUsage. The library would print help and succeed.
func makeStrict(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = onUsageError
		command.HideHelpCommand = true
		makeStrict(command.Subcommands)
		action := command.Action
		switch {
		case action == nil:
			command.Action = chooseCommand
		case command.ArgsUsage == "" && !command.SkipFlagParsing:
			command.Action = func(c *cli.Context) error {
				if c.Args().Present() {
					return Usagef(c, "unexpected argument %q", token.Hide(c.Args().First()))
				}
				return action(c)
			}
		}
	}
}

func onUsageError(c *cli.Context, err error, _ bool) error {
	if name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok {
		return Usagef(c, "unknown flag --%s%s", name, DidYouMean("--"+name, FlagNames(c.Command.Flags)))
	}
	return Usagef(c, "%v", err)
}

// chooseCommand is the action of a command that only has subcommands.
func chooseCommand(c *cli.Context) error {
	names := CommandNames(c.Command.Subcommands)
	switch {
	case c.Args().Present():
		return Usagef(c, "unknown command %q%s", token.Hide(c.Args().First()), DidYouMean(c.Args().First(), names))
	case c.Command.Name == c.App.Name:
		return cli.ShowAppHelp(c)
	}
	return Usagef(c, "choose one of: %s", JoinNames(c.Command.Subcommands))
}

// JoinNames lists the visible commands in one string, for a message.
func JoinNames(commands []*cli.Command) string { return strings.Join(CommandNames(commands), ", ") }

// CommandNames lists the commands that are not hidden.
func CommandNames(commands []*cli.Command) []string {
	var names []string
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return names
}

// FlagNames lists flags as they are typed.
func FlagNames(flags []cli.Flag) []string {
	var names []string
	for _, flag := range flags {
		names = append(names, "--"+flag.Names()[0])
	}
	return names
}

// DidYouMean returns a suggestion to append to a message about a misspelt word. It may be empty.
func DidYouMean(word string, known []string) string {
	best, distance := "", 3
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(word, candidate); d < distance {
			best, distance = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}

// Descend follows the words that name commands, and returns the last such command and the words after it.
func Descend(commands []*cli.Command, words []string) (command *cli.Command, rest []string) {
	for len(words) > 0 {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(words[0]) })
		if i < 0 {
			break
		}
		command, commands, words = commands[i], commands[i].Subcommands, words[1:]
	}
	return command, words
}

// FlagsFirst lets flags follow arguments, as in `logs kubelet -f`. The library stops at the first argument.
func FlagsFirst(commands []*cli.Command, words []string) []string {
	command, rest := Descend(commands, words)
	if command == nil || command.SkipFlagParsing || len(command.Subcommands) > 0 && command.ArgsUsage == "" || strings.HasSuffix(command.ArgsUsage, CommandArgs) {
		return words
	}
	takesValue := func(word string) bool {
		return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
			documented, ok := flag.(cli.DocGenerationFlag)
			return ok && documented.TakesValue() && slices.Contains(flag.Names(), strings.TrimLeft(word, "-"))
		})
	}
	ordered, args := slices.Clone(words[:len(words)-len(rest)]), []string{"--"}
	for i := 0; i < len(rest); i++ {
		switch word := rest[i]; {
		case word == "--":
			return slices.Concat(ordered, args, rest[i+1:])
		case word == "-" || !strings.HasPrefix(word, "-"):
			args = append(args, word)
		case !takesValue(word):
			ordered = append(ordered, word)
		case i+1 == len(rest):
			return append(ordered, word) // its value is missing, which the library reports
		default:
			ordered = append(ordered, word, rest[i+1])
			i++
		}
	}
	return append(ordered, args...)
}
