package command

import (
	"context"
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// This file has the helpers through which a command reaches the node on its host.

// local is the node on this host.
type local struct {
	layout layout.Layout
	record *nodestate.Record
}

// caller returns the control.Caller with which a command asks a node for work.
func (a *app) caller(c *cli.Context, l layout.Layout) control.Caller {
	return control.Caller{
		Client: control.At(l), Out: a.stdout, Log: a.log(), Timeout: c.Duration("timeout"),
		Confirm: func(consequence string) error { return a.confirm(c, consequence) },
		Ask: func(consequence string) error {
			if !a.terminal().Interactive() {
				return nil
			}
			return a.confirm(c, consequence)
		},
	}
}

// asCaller wraps a procedure that needs root on this host. Ctrl-C cancels the procedure's context.
func (a *app) asCaller(action func(context.Context, *cli.Context, control.Caller) error) cli.ActionFunc {
	return cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
		l, err := a.nodeLayout(c)
		if err != nil {
			return err
		} else if err := needRoot("`" + c.Command.HelpName + "`"); err != nil {
			return err
		}
		return asUsage(c, action(ctx, c, a.caller(c, l)))
	})
}

// asUsage turns an error in a procedure's input into a usage error.
func asUsage(c *cli.Context, err error) error {
	if wrong, is := errors.AsType[control.WrongInput](err); is {
		return cmdutil.Usagef(c, "%s", wrong)
	}
	return err
}

// onNode is asCaller for an action that needs the host to be a node.
func (a *app) onNode(action func(context.Context, *cli.Context, local) error) cli.ActionFunc {
	return a.asCaller(func(ctx context.Context, c *cli.Context, caller control.Caller) error {
		record, err := caller.Record()
		if err != nil {
			return err
		}
		return action(ctx, c, local{caller.Layout, &record})
	})
}

func timeoutFlag(limit time.Duration) cli.Flag {
	return &cli.DurationFlag{
		Name: "timeout", Value: limit, Usage: "how long to wait; the work continues after a time-out",
		Action: func(c *cli.Context, limit time.Duration) error {
			if limit <= 0 {
				return cmdutil.Usagef(c, "--timeout must be a time such as 10m")
			}
			return nil
		},
	}
}
