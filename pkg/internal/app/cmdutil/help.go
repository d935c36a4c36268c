package cmdutil

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// overview is a program's own help. It keeps the categories in the order of their first commands, which the library would sort.
type overview struct {
	name, usage string
	commands    []*cli.Command
}

func (o overview) String() string {
	var (
		text       strings.Builder
		categories []string
	)
	width := 0
	for _, c := range o.commands {
		if !c.Hidden {
			if width = max(width, len(c.Name)); !slices.Contains(categories, c.Category) {
				categories = append(categories, c.Category)
			}
		}
	}
	fmt.Fprintf(&text, "%s: %s\n\nUsage: %[1]s COMMAND [OPTION...]\n", o.name, o.usage)
	for _, category := range categories {
		if text.WriteString("\n"); category != "" {
			text.WriteString(category + ":\n")
		}
		for _, c := range o.commands {
			if !c.Hidden && c.Category == category {
				fmt.Fprintf(&text, "  %-*s  %s\n", width, c.Name, c.Usage)
			}
		}
	}
	text.WriteString("\nOPTIONS:\n   --version   print the version\n   --help, -h  show this help; after a command, its options and examples\n")
	return text.String()
}
