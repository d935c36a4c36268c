package cmdutil

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/model/config"
)

// ErrExitCode ends the program with Code, and prints nothing.
type ErrExitCode struct {
	Code int
}

func (e ErrExitCode) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// ErrUsage is wrong usage. The program prints its message and its hint, and exits with 2.
type ErrUsage struct {
	message, hint string
}

func (e ErrUsage) Error() string { return e.message }

// Usage makes an ErrUsage.
func Usage(message, hint string) error { return ErrUsage{message, hint} }

// Usagef makes an ErrUsage that points to the command's help.
func Usagef(c *cli.Context, format string, args ...any) error {
	return ErrUsage{message: fmt.Sprintf(format, args...), hint: fmt.Sprintf("See `%s --help`.", c.Command.HelpName)}
}

// ExitCode prints an error, and returns the exit code for it.
func (t Terminal) ExitCode(err error) int {
	var (
		exit        ErrExitCode
		exitPointer *ErrExitCode
		usage       ErrUsage
	)
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return exit.Code
	case errors.As(err, &exitPointer):
		return exitPointer.Code
	case errors.As(err, &usage):
		fmt.Fprintln(t.Err, strings.TrimSpace("error: "+usage.message+"\n"+usage.hint))
		return 2
	case errors.As(err, new(*config.Error)):
		fmt.Fprintln(t.Err, err)
		return 2
	// urfave/cli returns an ExitCoder for help on an unknown topic. A failed child's error has the same method.
	case errors.As(err, new(cli.ExitCoder)) && !errors.As(err, new(*exec.ExitError)):
		fmt.Fprintln(t.Err, "error:", err)
		return 2
	}
	fmt.Fprintln(t.Err, "error:", err)
	return 1
}
