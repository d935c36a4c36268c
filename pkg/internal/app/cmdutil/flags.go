package cmdutil

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// OutputFlag is -o, for text, JSON and more formats.
func OutputFlag(more ...string) cli.Flag {
	formats := append([]string{"text", "json"}, more...)
	choice := strings.Join(formats[:len(formats)-1], ", ") + " or " + formats[len(formats)-1]
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "`FORMAT`: " + choice,
		Action: func(c *cli.Context, format string) error {
			if !slices.Contains(formats, format) {
				return Usagef(c, "unknown output format %q; use %s", format, choice)
			}
			return nil
		},
	}
}

// YesFlag is --yes, which makes Confirm skip its question.
func YesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask", DisableDefaultText: true}
}

// SwitchFlag is a flag without a value.
func SwitchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}
