package command

import (
	"errors"
	"fmt"
	"slices"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// exitCode prints an error, and returns its exit code.
func (a *app) exitCode(err error) int {
	var problems health.Problems
	if errors.As(err, &problems) && !errors.As(err, new(cmdutil.ErrExitCode)) && !errors.As(err, new(cmdutil.ErrUsage)) && !errors.As(err, new(*config.Error)) {
		fmt.Fprintln(a.stderr, problems.Error())
		return problemsCode(problems)
	}
	return a.terminal().ExitCode(err)
}

func problemsCode(problems health.Problems) int {
	switch {
	case slices.ContainsFunc(problems, func(p health.Problem) bool {
		if p.Code == health.CodeRemoved {
			return launcher.InUnit() // or the unit would restart it for ever
		}
		return nodestate.IsOfConfig(p)
	}):
		return 2
	case len(problems.Only(health.Error)) > 0:
		return 1
	}
	return 0
}
