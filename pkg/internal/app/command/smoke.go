package command

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/ops/smoke"
)

func (a *app) smokeCommand() *cli.Command {
	limit := timeoutFlag(3 * time.Minute).(*cli.DurationFlag)
	limit.Usage = "how long the pods may take"
	return &cli.Command{
		Name: "smoke-test", Usage: "check that pods start, resolve names and reach Services across nodes", ArgsUsage: "[NODE...]",
		Description: "It runs one small pod on each node, or on those that are named, and needs no image.",
		Flags:       nodeFlags(limit),
		Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
			return a.asAdmin(func(c *cli.Context, on admin) error {
				entries, err := on.List(ctx)
				if err != nil {
					return err
				}
				test := smoke.Test{BinDir: on.Layout.SharedBinDir, Domain: on.Record.ClusterDomain, Timeout: c.Duration("timeout")}
				for _, entry := range entries {
					if c.NArg() == 0 || slices.Contains(c.Args().Slice(), entry.Name) {
						test.Nodes = append(test.Nodes, entry.Name)
					}
				}
				for _, name := range c.Args().Slice() {
					if !slices.Contains(test.Nodes, name) {
						return fmt.Errorf("the cluster has no node named %q; see `keelson node list`", name)
					}
				}
				if err := test.Run(ctx, on.API); err != nil {
					return err
				}
				fmt.Fprintf(a.stdout, "Pods, DNS and Services work. Nodes tested: %d.\n", len(test.Nodes))
				return nil
			})(c)
		}),
	}
}

// portsCommand is the hidden command with which a fleet tests ports. The fleet's tool may be of another version. Each argument is
// tcp/ADDRESS:PORT or udp/ADDRESS:PORT.
func (a *app) portsCommand() *cli.Command {
	return &cli.Command{Name: "__ports", Hidden: true, Subcommands: []*cli.Command{
		{
			Name: "answer", Usage: "print a line, and answer at these ports until standard input ends", ArgsUsage: "PORT...",
			Action: func(c *cli.Context) error {
				defer smoke.Answer(c.Args().Slice())()
				fmt.Fprintln(a.stdout, "answering")
				_, err := io.Copy(io.Discard, a.stdin)
				return err
			},
		},
		{
			Name: "reach", Usage: "print, as JSON, why each port that does not answer does not", ArgsUsage: "PORT...",
			Action: func(c *cli.Context) error {
				return json.NewEncoder(a.stdout).Encode(smoke.Reach(c.Context, c.Args().Slice()))
			},
		},
	}}
}
