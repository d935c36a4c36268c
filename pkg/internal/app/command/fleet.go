package command

import (
	"github.com/urfave/cli/v2"

	fleet "keelson.dev/keelson/pkg/internal/app/fleetcmd"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func (a *app) fleetCommand() *cli.Command {
	return &cli.Command{Name: "fleet", Usage: fleet.Usage, Subcommands: fleet.All(a.terminal(), payload.Self)}
}
