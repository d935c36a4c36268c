package command

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// hostOperation is the hidden command that the dashboard uses to run an operation on the host.
const hostOperation = "__operation"

// allOperations returns the engine's operations on the host, and then the distribution's operations. A distribution's operation
// replaces the engine's operation of the same name.
func (a *app) allOperations() ([]operation.Operation, error) {
	return operation.Collect(append(toolsets.OnHost(a.self), a.ToolSets...))
}

// dashboardOperations returns the operations for the dashboard. Each operation on the host runs in its own process, for two reasons:
// it may restart the supervisor, and it may ask who holds the supervisor's lock, which the supervisor itself must not ask.
func (a *app) dashboardOperations() ([]operation.Operation, error) {
	all, err := a.allOperations()
	for i, op := range all {
		if op.OnHost {
			all[i] = op.InProcess(func() *exec.Cmd { return detached(hostOperation, op.Tool()) })
		}
	}
	return all, err
}

// detached prepares a command of this build that outlives the supervisor.
func detached(args ...string) *exec.Cmd {
	command := exec.Command(payload.Self, args...)
	command.Args[0], command.SysProcAttr = "keelson", &syscall.SysProcAttr{Setsid: true}
	return command
}

// hostOperationCommand takes a tool's name. The input is its standard input, or the second argument of a command from another host.
func (a *app) hostOperationCommand() *cli.Command {
	return &cli.Command{
		Name: hostOperation, Hidden: true, SkipFlagParsing: true, HideHelp: true,
		Action: withSignals(func(ctx context.Context, c *cli.Context, _ <-chan os.Signal) error {
			all, err := a.allOperations()
			if err != nil {
				return err
			}
			i := slices.IndexFunc(all, func(op operation.Operation) bool { return op.OnHost && op.Tool() == c.Args().First() })
			if i < 0 {
				return cmdutil.Usagef(c, "this command is for the dashboard to run")
			} else if err := needRoot("an operation on the host"); err != nil {
				return err
			}
			input, err := io.ReadAll(io.MultiReader(strings.NewReader(c.Args().Get(1)), a.stdin))
			if err != nil {
				return err
			}
			call, err := all[i].Bind(input)
			if err == nil {
				operation.Stream(operation.WithHost(ctx, installed().NodeLayout), call, nil, untilClosed{a.stdout})
			}
			return err
		}),
	}
}

// untilClosed drops output that it cannot write, so that an operation does not stop halfway when the user closes its page.
type untilClosed struct{ io.Writer }

func (w untilClosed) Write(content []byte) (int, error) {
	_, _ = w.Writer.Write(content)
	return len(content), nil
}
