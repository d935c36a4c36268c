package command

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/launcher"
	"keelson.dev/keelson/pkg/internal/state"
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

func usagef(c *cli.Context, format string, args ...any) error {
	return ErrUsage{message: fmt.Sprintf(format, args...), hint: fmt.Sprintf("See `%s --help`.", c.Command.HelpName)}
}

// exitCode prints an error, and returns the code that it stands for.
func (a *app) exitCode(err error) int {
	var (
		exit     ErrExitCode
		usage    ErrUsage
		problems health.Problems
	)
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return exit.Code
	case errors.As(err, &usage):
		fmt.Fprintln(a.stderr, strings.TrimSpace("error: "+usage.message+"\n"+usage.hint))
		return 2
	case errors.As(err, new(*config.Error)):
		fmt.Fprintln(a.stderr, err)
		return 2
	case errors.As(err, &problems):
		fmt.Fprintln(a.stderr, problems.Error())
		return problemsCode(problems)
	// The library's own, for help on an unknown topic. A failed child's error has the same method.
	case errors.As(err, new(cli.ExitCoder)) && !errors.As(err, new(*exec.ExitError)):
		fmt.Fprintln(a.stderr, "error:", err)
		return 2
	}
	fmt.Fprintln(a.stderr, "error:", err)
	return 1
}

func problemsCode(problems health.Problems) int {
	switch {
	case slices.ContainsFunc(problems, func(p health.Problem) bool {
		if p.Code == state.CodeRemoved {
			return launcher.InUnit() // which would start it for ever
		}
		return p.Severity == health.Error && slices.Contains([]string{state.CodeFixedSetting, state.CodeConflict, state.CodeRole, state.CodeProfile, state.CodeJoin}, p.Code)
	}):
		return 2
	case len(problems.Only(health.Error)) > 0:
		return 1
	}
	return 0
}
