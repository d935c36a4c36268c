// Package cmdutil holds what the node's commands and the fleet's commands share: strict usage, common flags, output and exit codes.
// It builds for any system.
package cmdutil

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// Terminal is a program's standard streams. Results go to Out, and progress to Err.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
}

// Print writes value as JSON if that was asked for, and otherwise calls text.
func (t Terminal) Print(c *cli.Context, value any, text func()) error {
	if c.String("output") != "json" {
		text()
		return nil
	}
	encoder := json.NewEncoder(t.Out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Table writes rows in columns.
func (t Terminal) Table(rows [][]string) {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // to memory
	for line := range strings.Lines(out.String()) {
		fmt.Fprintln(t.Out, strings.TrimRight(line, " \n"))
	}
}

// Distant is the input of a person at another host's terminal.
type Distant struct{ io.Reader }

// Interactive reports whether there is somebody to ask.
func (t Terminal) Interactive() bool {
	if _, is := t.In.(Distant); is {
		return true
	}
	file, ok := t.In.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Confirm asks before something is destroyed. Without a terminal, it requires --yes.
func (t Terminal) Confirm(c *cli.Context, consequence string) error {
	if c.Bool("yes") {
		return nil
	}
	if !t.Interactive() {
		return Usagef(c, "this %s; pass --yes to go ahead", consequence)
	}
	fmt.Fprintf(t.Err, "This %s. Go ahead? [y/N] ", consequence)
	answer, _ := bufio.NewReader(t.In).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// AskSecret reads a line from an interactive terminal without showing it. Ctrl-C and Ctrl-D are errors.
func (t Terminal) AskSecret(ctx context.Context, prompt string) (string, error) {
	in, _ := t.In.(*os.File)
	before, err := term.MakeRaw(int(in.Fd()))
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(int(in.Fd()), before) }()
	type line struct {
		text string
		err  error
	}
	typed := make(chan line, 1)
	go func() {
		text, err := term.NewTerminal(struct {
			io.Reader
			io.Writer
		}{in, t.Err}, "").ReadPassword(prompt)
		typed <- line{text, err}
	}()
	var answer line
	select {
	case answer = <-typed:
	case <-ctx.Done():
		answer.err = ctx.Err()
	}
	if answer.err != nil {
		fmt.Fprint(t.Err, "\r\n")
	}
	return answer.text, answer.err
}
