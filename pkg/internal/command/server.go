package command

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/node"
)

func (a *app) serverCommand() *cli.Command {
	return &cli.Command{
		Name: "server", Usage: "run a server: the control plane, and a node that takes workloads",
		Description: "SIGHUP reloads the config. SIGTERM and Ctrl-C end only the supervisor: the node keeps running\n" +
			"until `keelson stop`, and the next `keelson server` adopts it.",
		Flags: configFlags(),
		Action: func(c *cli.Context) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			// A reader of the output that goes away must not end the supervisor. Ignoring the signal would be inherited.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(c.Context, syscall.SIGTERM, syscall.SIGINT)
			defer stop()

			sources := a.sources(c)
			load := func() (*config.Loaded, error) { return config.Load(sources) }
			build, err := a.build()
			if err != nil {
				return err
			}
			defer build.Payload.Close()
			return node.Run(ctx, node.Options{Build: build, LoadConfig: load, Reload: reload, Progress: a.stderr})
		},
	}
}
