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
	"keelson.dev/keelson/pkg/internal/app/node"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func (a *app) reloadCommand() *cli.Command {
	return &cli.Command{
		Name: "reload", Usage: "have the node take its config again, and print what changed or why that failed",
		Description: "Only the components concerned restart. A change that breaks one is taken back.",
		Flags:       nodeFlags(timeoutFlag(15 * time.Minute)), Action: a.onNode(a.reload),
	}
}

func (a *app) reload(ctx context.Context, c *cli.Context, on local) error {
	l := on.layout
	if !node.Supervised(l) {
		return fmt.Errorf("the supervisor is not running; `%s` starts it with the config as it is now", startCommand(l))
	}
	ctx, cancel := context.WithTimeout(ctx, c.Duration("timeout"))
	defer cancel()
	before, err := node.Status(ctx, l)
	if err != nil {
		return err
	}
	narrate := a.narrator(supervise.LogPath(l.LogDir, layout.OwnLog))
	answer, err := node.Reload(ctx, l)
	switch {
	case err != nil:
		return err
	case answer.WrongConfig:
		a.progressf("%s\nThe node runs on as it was.", answer.Failure)
		return cmdutil.ErrExitCode{Code: 2}
	case answer.Failure != "":
		return fmt.Errorf("%s\nThe node runs on as it was, and tries again by itself", answer.Failure)
	}
	if err := awaitSupervisor(ctx, l, narrate, func() bool { return node.AtRest(ctx, l) }); err != nil {
		return err
	}
	after, err := node.Status(ctx, l)
	if err != nil {
		return err
	} else if i := slices.IndexFunc(after.Problems, func(p health.Problem) bool { return p.Code == node.CodeTakenBack || p.Code == node.CodeApplyFailed }); i >= 0 {
		return errors.New(after.Problems[i].Message)
	}
	fmt.Fprintf(a.stdout, "Changed: %s.\nRestarted: %s.\n", cmp.Or(strings.Join(answer.Changed, ", "), "nothing"), cmp.Or(strings.Join(after.RestartedSince(before), ", "), "nothing"))
	for _, problem := range after.Problems {
		// Such as a key that was kept since its file is empty. The supervisor's log has the others.
		if problem.Code == node.CodeOrphaned && !slices.Contains(before.Problems, problem) {
			a.progressf("%s", problem)
		}
	}
	if !after.Healthy && !node.Healthy(ctx, l) {
		a.progressf("warning: the node is not healthy; see `keelson status`")
	}
	return nil
}
