package command

import (
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
)

func (a *app) terminal() cmdutil.Terminal {
	return cmdutil.Terminal{In: a.stdin, Out: a.stdout, Err: a.stderr}
}

func (a *app) print(c *cli.Context, value any, text func()) error {
	return a.terminal().Print(c, value, text)
}

func (a *app) table(rows [][]string) { a.terminal().Table(rows) }

func (a *app) confirm(c *cli.Context, consequence string) error {
	return a.terminal().Confirm(c, consequence)
}

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n    ")
}
