package command

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

func outputFlag(more ...string) cli.Flag {
	formats := append([]string{"text", "json"}, more...)
	choice := strings.Join(formats[:len(formats)-1], ", ") + " or " + formats[len(formats)-1]
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "`FORMAT`: " + choice,
		Action: func(c *cli.Context, format string) error {
			if !slices.Contains(formats, format) {
				return usagef(c, "unknown output format %q; use %s", format, choice)
			}
			return nil
		},
	}
}

// print writes value as JSON if that was asked for, and otherwise calls text.
func (a *app) print(c *cli.Context, value any, text func()) error {
	if c.String("output") != "json" {
		text()
		return nil
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func (a *app) table(rows [][]string) {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // to memory
	for line := range strings.Lines(out.String()) {
		fmt.Fprintln(a.stdout, strings.TrimRight(line, " \n"))
	}
}

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n    ")
}

func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask", DisableDefaultText: true}
}

func (a *app) atTerminal() bool {
	file, ok := a.stdin.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// confirm asks before something is destroyed. With nobody there to ask, it wants --yes.
func (a *app) confirm(c *cli.Context, consequence string) error {
	if c.Bool("yes") {
		return nil
	}
	if !a.atTerminal() {
		return usagef(c, "this %s; pass --yes to go ahead", consequence)
	}
	fmt.Fprintf(a.stderr, "This %s. Go ahead? [y/N] ", consequence)
	answer, _ := bufio.NewReader(a.stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}
