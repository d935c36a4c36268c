package command

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// hostOperation is the hidden command in which the dashboard runs an operation on the host.
const hostOperation = "__operation"

// allOperations are the engine's operations on the host, and then the distribution's, which replace those of their names.
func (a *app) allOperations() ([]operation.Operation, error) {
	return operation.Collect(append(toolsets.OnHost(a.self), a.ToolSets...))
}

// dashboardOperations run those on the host in a process of their own. They may restart the supervisor, and they ask who holds
// its lock, which the supervisor itself must not.
func (a *app) dashboardOperations() ([]operation.Operation, error) {
	all, err := a.allOperations()
	for i, op := range all {
		if op.OnHost {
			all[i] = op.InProcess(func() *exec.Cmd {
				command := exec.Command(payload.Self, hostOperation, op.Tool())
				command.Args[0], command.SysProcAttr = "keelson", &syscall.SysProcAttr{Setsid: true}
				return command
			})
		}
	}
	return all, err
}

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
			input, err := io.ReadAll(a.stdin)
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

// untilClosed drops what it cannot write, so that an operation does not stop halfway because its page was closed.
type untilClosed struct{ io.Writer }

func (w untilClosed) Write(content []byte) (int, error) {
	_, _ = w.Writer.Write(content)
	return len(content), nil
}
