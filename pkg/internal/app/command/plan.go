package command

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func (a *app) planCommand() *cli.Command {
	return &cli.Command{
		Name: "plan", Usage: "print the files and flags that the config leads to, and how this host differs; change nothing",
		Description: "Give it the flags and environment that the server or agent gets. Secrets are never shown.",
		Flags: append(configFlags(), cmdutil.OutputFlag(),
			&cli.BoolFlag{Name: "diff", Usage: "print only how the host differs", DisableDefaultText: true}),
		Action: a.withInputs(func(c *cli.Context, gathered *inputs.Inputs) error {
			desired, err := gathered.Render()
			if err != nil {
				return err
			}
			children, err := supervise.Children(gathered.Layout.ChildrenDir)
			if err != nil {
				return err
			}
			var result struct {
				Plan    []render.Item  `json:"plan,omitempty"`
				Changes []apply.Change `json:"changes"`
			}
			result.Changes = desired.Target.Changes(children)
			if !c.Bool("diff") {
				if result.Plan, err = desired.Plan.Items(); err != nil {
					return err
				}
			}
			return a.print(c, result, func() {
				for _, item := range result.Plan {
					fmt.Fprint(a.stdout, item)
				}
				if len(result.Plan) > 0 {
					fmt.Fprintln(a.stdout)
				}
				a.printChanges(gathered.Layout, result.Changes)
			})
		}),
	}
}

func (a *app) printChanges(l layout.Layout, changes []apply.Change) {
	if len(changes) == 0 {
		fmt.Fprintln(a.stdout, "The host's files and processes match the plan.")
		return
	}
	fmt.Fprintln(a.stdout, "A start or reload would:")
	// Another build replaces every program and every link to one.
	const fewPrograms = 5
	others := slices.DeleteFunc(slices.Clone(changes), func(c apply.Change) bool {
		dir := filepath.Dir(c.Subject)
		return dir == l.BinDir || filepath.Dir(dir) == l.VersionsDir
	})
	if programs := len(changes) - len(others); programs > fewPrograms {
		fmt.Fprintf(a.stdout, "  install %d programs and links to them\n", programs)
		changes = others
	}
	for _, change := range changes {
		fmt.Fprintf(a.stdout, "  %-7s %s\n", change.Action, change.Subject)
		if change.Detail != "" {
			fmt.Fprintln(a.stdout, indent(change.Detail))
		}
	}
}
