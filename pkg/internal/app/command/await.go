package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// How a command follows what it has asked of the supervisor.

// local is the node on this host.
type local struct {
	layout layout.Layout
	record *nodestate.Record
}

// onNode gives an action the node on this host, and a context that Ctrl-C ends.
func (a *app) onNode(action func(context.Context, *cli.Context, local) error) cli.ActionFunc {
	return cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) (err error) {
		var on local
		if on.layout, err = a.nodeLayout(c); err != nil {
			return err
		} else if err := needRoot("`" + c.Command.HelpName + "`"); err != nil {
			return err
		}
		if on.record, err = nodestate.LoadRecord(on.layout); err != nil {
			return err
		} else if on.record == nil || on.record.Tentative() {
			return errors.New("there is no node on this host; run this on one")
		} else if on.record.Removed {
			return health.Problems{nodestate.Removal(on.record.NodeName)}
		}
		return action(ctx, c, on)
	})
}

func timeoutFlag(limit time.Duration) cli.Flag {
	return &cli.DurationFlag{
		Name: "timeout", Value: limit, Usage: "how long to wait for it; it goes on regardless",
		Action: func(c *cli.Context, limit time.Duration) error {
			if limit <= 0 {
				return cmdutil.Usagef(c, "--timeout must be a time such as 10m")
			}
			return nil
		},
	}
}

// confirmAtTerminal is confirm for what destroys nothing, and so needs no --yes in a script.
func (a *app) confirmAtTerminal(c *cli.Context, consequence string) error {
	if !a.terminal().Interactive() {
		return nil
	}
	return a.confirm(c, consequence)
}

// follow calls ask, and then shows the supervisor's log until done says so and the node is healthy.
func (a *app) follow(ctx context.Context, c *cli.Context, l layout.Layout, ask func() error, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, c.Duration("timeout"))
	defer cancel()
	narrate := a.narrator(supervise.LogPath(l.LogDir, layout.OwnLog))
	if err := ask(); err != nil {
		return err
	}
	return awaitSupervisor(ctx, l, narrate, func() bool { return done() && node.Healthy(ctx, l) })
}

func awaitSupervisor(ctx context.Context, l layout.Layout, narrate func(), done func() bool) error {
	// Between two builds nobody holds the lock for a moment.
	const longestGap = time.Minute
	for began, seen := time.Now(), time.Now(); ; time.Sleep(min(20*time.Millisecond+time.Since(began)/10, 500*time.Millisecond)) {
		if narrate(); node.Supervised(l) {
			seen = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return errors.New("it is not done yet, and goes on by itself; see `keelson status`")
		case time.Since(seen) > longestGap:
			return errors.New("the supervisor has ended; see its output, and start it again")
		case done():
			narrate()
			return nil
		}
	}
}

// narrator returns a function that prints the lines which a log has gained.
func (a *app) narrator(path string) func() {
	var offset int64
	if info, err := os.Stat(path); err == nil {
		offset = info.Size()
	}
	return func() {
		file, err := os.Open(path)
		if err != nil {
			return
		}
		defer file.Close()
		gained, _ := io.ReadAll(io.NewSectionReader(file, offset, 1<<20))
		gained = gained[:bytes.LastIndexByte(gained, '\n')+1]
		offset += int64(len(gained))
		for line := range strings.Lines(string(gained)) {
			// The steps, and the advice at the end of a start, would drown what matters here.
			if stamp, text, _ := strings.Cut(line, "Z "); strings.HasPrefix(line, "  | ") {
				fmt.Fprint(a.stderr, "  ", line)
			} else if len(stamp) == len("2006-01-02T15:04:05.000") && !regexp.MustCompile(`^adopted | took \S+\n|Next:\n`).MatchString(text) {
				fmt.Fprint(a.stderr, "  ", text)
			}
		}
	}
}
