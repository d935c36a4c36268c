package cmdutil

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// ExamplesHeading separates a command's description from its examples.
const ExamplesHeading = "Examples:\n\n"

// AddExamples puts each line of examples into the help of the command that the line calls. The lines lack the program's name.
// A line is left out if its command lacks one of its flags, because a distribution may have replaced that command.
// A command that only has subcommands gets the first example of each.
func AddExamples(program string, commands []*cli.Command, examples string) (unused []string) {
	found := map[*cli.Command][]string{}
	for line := range strings.Lines(examples) {
		line = strings.TrimSpace(line)
		call, _, _ := strings.Cut(line, " #")
		if command, rest := Descend(commands, strings.Fields(call)); command != nil && takes(command, rest) {
			found[command] = append(found[command], "    "+program+" "+line)
		} else if line != "" {
			unused = append(unused, line)
		}
	}
	describe(commands, found)
	return unused
}

func takes(command *cli.Command, words []string) bool {
	for _, word := range words {
		if word == "|" || word == "--" || command.SkipFlagParsing {
			break
		}
		name, isFlag := strings.CutPrefix(word, "-")
		if isFlag && name != "" && !slices.ContainsFunc(command.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), strings.TrimPrefix(name, "-")) }) {
			return false
		}
	}
	return true
}

func describe(commands []*cli.Command, examples map[*cli.Command][]string) {
	for _, command := range commands {
		describe(command.Subcommands, examples)
		lines := examples[command]
		if len(lines) == 0 {
			for _, sub := range command.Subcommands {
				lines = append(lines, examples[sub][:min(1, len(examples[sub]))]...)
			}
		}
		if len(lines) > 0 {
			command.Description = strings.TrimSpace(command.Description + "\n\n" + ExamplesHeading + strings.Join(lines, "\n"))
		}
	}
}
