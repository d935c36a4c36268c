package command

import (
	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
)

// admin is the server that a command runs on.
type admin = membership.Admin

func (a *app) asAdmin(action func(*cli.Context, admin) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		l, err := a.nodeLayout(c)
		if err != nil {
			return err
		}
		on, err := membership.OpenAdmin(l)
		if err != nil {
			return err
		}
		defer on.Close()
		return action(c, on)
	}
}
