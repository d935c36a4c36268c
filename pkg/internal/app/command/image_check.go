package command

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
)

func (a *app) imageCheckCommand() *cli.Command {
	return &cli.Command{
		Name: "check", Usage: "show what each mirror, and the registry itself, answers for an image", ArgsUsage: "IMAGE",
		Description: "It reads the config as it is on disk, and needs no running node. Give it the node's flags and proxy variables.\n" +
			"It exits with 1 if no endpoint has the image.",
		Flags: append(configFlags(), cmdutil.OutputFlag(), &cli.DurationFlag{Name: "timeout", Value: 20 * time.Second, Usage: "how long an endpoint may take"}),
		Action: func(c *cli.Context) error {
			image, err := reference.ParseNormalizedNamed(c.Args().First())
			if c.NArg() != 1 || err != nil {
				return cmdutil.Usagef(c, "name one image, such as registry.example.com/team/app:v1")
			}
			loaded, err := config.Load(a.sources(c, roleOf(c)))
			if err != nil {
				return err
			}
			a.warnOf(loaded)
			ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
			defer cancel()
			answers := registryproxy.NewSource(overNodeSettings(loaded).Registries, loaded.Spec.Proxy).Check(ctx, image)
			if err := a.print(c, answers, func() {
				rows := [][]string{{"ENDPOINT", "REPOSITORY", "ANSWER"}}
				for _, answer := range answers {
					rows = append(rows, []string{answer.Endpoint, answer.Repository, cmp.Or(answer.Problem, "found "+answer.Digest)})
				}
				a.table(rows)
			}); err != nil || slices.ContainsFunc(answers, func(answer registryproxy.Answer) bool { return answer.Found }) {
				return err
			}
			return cmdutil.ErrExitCode{Code: 1}
		},
	}
}
