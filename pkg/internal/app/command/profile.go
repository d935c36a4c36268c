package command

import (
	"cmp"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// profileEntry is one profile in the JSON of `keelson profile list`.
type profileEntry struct {
	Name             string `json:"name"`
	RequiresOperator bool   `json:"requiresOperator"`
	RequiresSELinux  bool   `json:"requiresSELinux"`
	DisableNodeShell bool   `json:"disableNodeShell"`
	// Default is set for the profile that a new cluster gets if its config names none.
	Default bool `json:"default"`
}

func (a *app) profileCommand() *cli.Command {
	return &cli.Command{Name: "profile", Usage: "list the security profiles", Subcommands: []*cli.Command{{
		Name: "list", Usage: "list this build's profiles", Flags: []cli.Flag{cmdutil.OutputFlag()},
		Description: "`keelson plan --profile NAME --diff` shows what one would change on this host.",
		Action: func(c *cli.Context) error {
			var entries []profileEntry
			rows := [][]string{{"NAME", "REQUIRES"}}
			byDefault := cmp.Or(a.defaults().Changeable["profile"], profile.Default)
			for _, name := range a.profileNames() {
				p, _ := profile.Find(a.Profiles, name)
				var requires []string
				if p.RequiresOperator {
					requires = append(requires, "the operator")
				}
				if p.RequiresSELinux {
					requires = append(requires, "SELinux")
				}
				entries = append(entries, profileEntry{name, p.RequiresOperator, p.RequiresSELinux, p.DisableNodeShell, name == byDefault})
				rows = append(rows, []string{name, strings.Join(requires, ", ")})
			}
			return a.print(c, entries, func() {
				if a.table(rows); byDefault != profile.Default {
					a.progressf("A new cluster gets %s, unless its config names another profile.", byDefault)
				}
			})
		},
	}}}
}

func (d Distribution) profileNames() []string {
	names := []string{profile.Default}
	for _, p := range d.Profiles {
		if p.Name != profile.Default {
			names = append(names, p.Name)
		}
	}
	return names
}
