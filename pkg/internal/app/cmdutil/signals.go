package cmdutil

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"
)

// Interruptible gives an action a context that SIGTERM and SIGINT end. A second signal ends the program.
func Interruptible(action func(context.Context, *cli.Context) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		ctx, stop := signal.NotifyContext(c.Context, syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		context.AfterFunc(ctx, stop)
		return action(ctx, c)
	}
}
