package command

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

func (a *app) checkCommand() *cli.Command {
	return &cli.Command{
		Name: "check", Usage: "check that this host can run a node with this config", Flags: append(configFlags(), cmdutil.OutputFlag()),
		Action: a.withInputs(func(c *cli.Context, gathered *inputs.Inputs) error {
			problems := append(append(health.Problems{}, gathered.Preflight(c.Context)...), gathered.CheckSources(c.Context)...)
			code := problemsCode(problems)
			result := struct {
				Passed   bool            `json:"passed"`
				Problems health.Problems `json:"problems"`
			}{code == 0, problems}
			if err := a.print(c, result, func() {
				for _, problem := range problems {
					fmt.Fprintln(a.stdout, problem)
				}
				if result.Passed {
					fmt.Fprintf(a.stdout, "This host can run %s.\n", roleOf(c).WithArticle())
				}
			}); err != nil || result.Passed {
				return err
			}
			return cmdutil.ErrExitCode{Code: code}
		}),
	}
}

// withInputs gives an action the inputs that the node would have if it were started with the same flags.
func (a *app) withInputs(action func(*cli.Context, *inputs.Inputs) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		loaded, err := config.Load(a.sources(c, roleOf(c)))
		if err != nil {
			return err
		}
		build, err := a.build()
		if err != nil {
			return err
		}
		defer build.Payload.Close()
		gathered, err := inputs.Preview(build, roleOf(c), loaded)
		if err != nil {
			return err
		}
		return action(c, gathered)
	}
}
