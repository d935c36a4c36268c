package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"keelson.dev/keelson/pkg/internal/cmdline"
	"keelson.dev/keelson/pkg/internal/fleet"
	"keelson.dev/keelson/pkg/internal/fleet/event"
	"keelson.dev/keelson/pkg/internal/fleet/spec"
)

type action func(context.Context, *cli.Context, *fleet.Fleet, *spec.File) error

// view returns a way to show events, and what ends it.
type view func(*cli.Context, *fleet.Fleet) (show func(event.Event), end func())

// following is for a command whose events are its output.
func (p program) following(do action) cli.ActionFunc {
	return p.withFleet(do, func(c *cli.Context, f *fleet.Fleet) (func(event.Event), func()) {
		if c.String("output") == "json" {
			return event.JSON(p.Out), func() {}
		}
		// Windows' older console would print the escapes.
		out, _ := p.Out.(*os.File)
		if out == nil || !term.IsTerminal(int(out.Fd())) || os.Getenv("TERM") == "dumb" || runtime.GOOS == "windows" && os.Getenv("WT_SESSION") == "" {
			return event.Log(p.Out), func() {}
		}
		live := event.NewLive(out, f.Labels(), func() (int, int) {
			if width, height, err := term.GetSize(int(out.Fd())); err == nil && width > 0 {
				return width, height
			}
			return 80, 24
		})
		return live.Show, live.Close
	})
}

// asking is for a command that prints a result of its own.
func (p program) asking(do action) cli.ActionFunc {
	return p.withFleet(do, func(*cli.Context, *fleet.Fleet) (func(event.Event), func()) { return event.Troubles(p.Err), func() {} })
}

func (p program) withFleet(do action, open view) cli.ActionFunc {
	return cmdline.Interruptible(func(ctx context.Context, c *cli.Context) error {
		events := new(event.Stream)
		file, err := spec.Load(c.String("file"), os.LookupEnv)
		if events.Hide(file.Secrets...); err != nil {
			fmt.Fprintln(p.Err, events.Clean(err.Error()))
			return cmdline.ErrExitCode{Code: 2}
		}
		for _, warning := range file.Warnings {
			fmt.Fprintln(p.Err, "warning:", events.Clean(warning))
		}
		f, err := fleet.New(file, fleet.Options{
			Limit:  strings.FieldsFunc(strings.Join(c.StringSlice("limit"), ","), func(r rune) bool { return r == ',' }),
			DryRun: c.Bool("dry-run"), Force: c.Bool("force"), Commit: c.Bool("commit"), NoWait: c.Bool("no-wait"), Purge: c.Bool("purge"), AcceptNewHostKeys: c.Bool("accept-new-host-keys"),
			RestoreFrom: c.String("restore-from"), RecoveryKeyFile: c.String("recovery-key-file"), Timeout: c.Duration("timeout"), Self: p.self,
		}, events)
		if err != nil {
			return cmdline.Usagef(c, "--limit: %v", err)
		} else if c.IsSet("limit") && len(f.Limit) == 0 {
			return cmdline.Usagef(c, "--limit is empty; name a host")
		}
		show, end := open(c, f)
		defer end()
		events.Show = show
		if err = do(ctx, c, f, file); errors.Is(err, fleet.ErrReported) {
			return cmdline.ErrExitCode{Code: 1}
		}
		return err
	})
}
