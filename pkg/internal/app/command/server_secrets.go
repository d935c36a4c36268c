package command

import (
	"errors"
	"os"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/config"
)

// hideSecretFlags starts this process again with its secret flags as variables, which other users cannot read. It returns at once if there are none.
func hideSecretFlags(sources config.Sources) error {
	args, variables := withoutSecretFlags(os.Args[1:], sources.Flags)
	if len(variables) == 0 {
		return nil
	}
	// A fault is reported under the name that the user typed. The supervisor deals with those of extraArgs.
	_, err := config.Load(sources)
	if refused, is := errors.AsType[*config.Error](err); is && refused.Rest == nil {
		return err
	}
	self, err := os.Executable()
	for name, value := range variables {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		return err
	}
	return become(self, args)
}

// withoutSecretFlags takes the secret ones among the given flags out of a command line, and returns the variables that say the same.
func withoutSecretFlags(args []string, given map[string][]string) (rest []string, variables map[string]string) {
	rest, variables = slices.Clone(args), map[string]string{}
	for _, flag := range config.Flags() {
		values := given[flag.Name]
		if !flag.Secret || len(values) != 1 || values[0] == "" {
			continue
		}
		variables[flag.Env] = values[0]
		for _, spelt := range []string{"--" + flag.Name, "-" + flag.Name} {
			if i := slices.Index(rest, spelt+"="+values[0]); i >= 0 {
				rest = slices.Delete(rest, i, i+1)
			} else if i := slices.Index(rest, spelt); i >= 0 && i+1 < len(rest) && rest[i+1] == values[0] {
				rest = slices.Delete(rest, i, i+2)
			}
		}
	}
	// Without this, a spelling that is not found would start the process again and again.
	if len(rest) == len(args) {
		return args, nil
	}
	return rest, variables
}
