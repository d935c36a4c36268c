package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet"
	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

type action func(context.Context, *cli.Context, *fleet.Fleet, *spec.File) error

// view shows a run's events.
type view interface {
	Show(event.Event)
	// Aside shows nothing while do uses the terminal.
	Aside(do func())
	Close()
}

// lines is a view that only ever adds lines.
type lines struct {
	mu   sync.Mutex
	show func(event.Event)
}

func (l *lines) Show(e event.Event) { l.Aside(func() { l.show(e) }) }

func (l *lines) Aside(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (*lines) Close() {}

// following wraps a command whose output is its events.
func (p program) following(do action) cli.ActionFunc {
	return p.withFleet(do, func(c *cli.Context, f *fleet.Fleet) view {
		if c.String("output") == "json" {
			return &lines{show: event.JSON(p.Out)}
		}
		// The older Windows console would print the escape sequences as text.
		out, _ := p.Out.(*os.File)
		if out == nil || !term.IsTerminal(int(out.Fd())) || os.Getenv("TERM") == "dumb" || runtime.GOOS == "windows" && os.Getenv("WT_SESSION") == "" {
			return &lines{show: event.Log(p.Out)}
		}
		return event.NewLive(out, f.Labels(), func() (int, int) {
			if width, height, err := term.GetSize(int(out.Fd())); err == nil && width > 0 {
				return width, height
			}
			return 80, 24
		})
	})
}

// asking wraps a command that prints its own result.
func (p program) asking(do action) cli.ActionFunc {
	return p.withFleet(do, func(*cli.Context, *fleet.Fleet) view { return &lines{show: event.Troubles(p.Err)} })
}

func (p program) load(path string) (*spec.File, error) {
	if path != "-" {
		return spec.Load(path, os.LookupEnv)
	}
	content, err := io.ReadAll(io.LimitReader(p.In, int64(config.Limits().MaxSize)+1))
	if err != nil {
		return new(spec.File), err
	}
	return spec.Parse("standard input", content, os.LookupEnv)
}

func (p program) withFleet(do action, open func(*cli.Context, *fleet.Fleet) view) cli.ActionFunc {
	return cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
		events := new(event.Stream)
		file, err := p.load(c.String("file"))
		if events.Hide(file.Secrets...); err != nil {
			fmt.Fprintln(p.Err, events.Clean(err.Error()))
			return cmdutil.ErrExitCode{Code: 2}
		}
		for _, warning := range file.Warnings {
			fmt.Fprintln(p.Err, "warning:", events.Clean(warning))
		}
		ctx, interrupt := context.WithCancel(ctx)
		defer interrupt()
		var shown view
		options := fleet.Options{
			Limit:  strings.FieldsFunc(strings.Join(c.StringSlice("limit"), ","), func(r rune) bool { return r == ',' }),
			DryRun: c.Bool("dry-run"), Force: c.Bool("force"), Commit: c.Bool("commit"), NoWait: c.Bool("no-wait"), Purge: c.Bool("purge"), AcceptNewHostKeys: c.Bool("accept-new-host-keys"),
			FormerName: c.String("former-name"), RestoreFrom: c.String("restore-from"), RecoveryKeyFile: c.String("recovery-key-file"), Timeout: c.Duration("timeout"), Self: p.self,
		}
		if p.Interactive() {
			options.Passphrase = func(ctx context.Context, prompt string) (answer string, err error) {
				if shown.Aside(func() { answer, err = p.AskSecret(ctx, prompt) }); err != nil {
					interrupt()
				}
				return answer, err
			}
		}
		f, err := fleet.New(file, options, events)
		if err != nil {
			return cmdutil.Usagef(c, "--limit: %v", err)
		} else if c.IsSet("limit") && len(f.Limit) == 0 {
			return cmdutil.Usagef(c, "--limit is empty; name a host")
		}
		shown = open(c, f)
		defer shown.Close()
		events.Show = shown.Show
		if err = do(ctx, c, f, file); errors.Is(err, fleet.ErrReported) {
			return cmdutil.ErrExitCode{Code: 1}
		}
		return err
	})
}
