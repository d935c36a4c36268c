package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/health"
)

func (a *app) reloadCommand() *cli.Command {
	return &cli.Command{
		Name: "reload", Usage: "apply a changed config, and print what has changed",
		Description: "Only the components concerned restart. A change that breaks one is taken back.",
		Flags:       nodeFlags(timeoutFlag(15 * time.Minute)), Action: a.onNode(a.reload),
	}
}

func (a *app) reload(ctx context.Context, c *cli.Context, on local) error {
	caller := a.caller(c, on.layout)
	if !caller.Supervised() {
		return fmt.Errorf("the supervisor is not running; `%s` starts it with the config as it is now", caller.StartCommand())
	}
	ctx, cancel := context.WithTimeout(ctx, caller.Timeout)
	defer cancel()
	before, err := caller.Status(ctx)
	if err != nil {
		return err
	}
	var answer control.Reloaded
	if err := caller.Follow(ctx, caller.Show, func() (err error) {
		switch answer, err = caller.Reload(ctx); {
		case answer.WrongConfig:
			a.progressf("%s\nThe node runs on as it was.", answer.Failure)
			return cmdutil.ErrExitCode{Code: 2}
		case answer.Failure != "":
			return fmt.Errorf("%s\nThe node runs on as it was, and tries again by itself", answer.Failure)
		}
		return err
	}, func() bool { return caller.AtRest(ctx) }); err != nil {
		return err
	}
	after, err := caller.Status(ctx)
	if err != nil {
		return err
	} else if i := slices.IndexFunc(after.Problems, func(p health.Problem) bool {
		return p.Code == health.CodeConfigTakenBack || p.Code == health.CodeApplyFailed
	}); i >= 0 {
		return errors.New(after.Problems[i].Message)
	}
	fmt.Fprintf(a.stdout, "Changed: %s.\nRestarted: %s.\n", cmp.Or(strings.Join(answer.Changed, ", "), "nothing"), cmp.Or(strings.Join(after.RestartedSince(before), ", "), "nothing"))
	for _, problem := range after.Problems {
		// For example, a key that was kept because its file is empty. The other problems are in the supervisor's log.
		if problem.Code == health.CodeOrphaned && !slices.Contains(before.Problems, problem) {
			a.progressf("%s", problem)
		}
	}
	if !after.Healthy && !caller.Healthy(ctx) {
		a.progressf("warning: the node is not healthy; see `keelson status`")
	}
	return nil
}
