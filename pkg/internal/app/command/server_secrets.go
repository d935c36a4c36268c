package command

import (
	"errors"
	"os"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/config"
)

// hideSecretFlags re-executes this process with its secret flags moved into environment variables, which other users cannot read. It
// returns at once if there are no secret flags.
func hideSecretFlags(sources config.Sources) error {
	args, variables := withoutSecretFlags(os.Args[1:], sources.Flags)
	if len(variables) == 0 {
		return nil
	}
	// Load the config first, so that an error names the flag that the user typed. The supervisor handles errors in extraArgs.
	_, err := config.Load(sources)
	if err != nil && config.Rest(err) == nil {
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

// withoutSecretFlags removes the secret flags from a command line, and returns the equivalent environment variables.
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
	// If no flag was removed, return no variables. Otherwise an unrecognized spelling would re-execute the process for ever.
	if len(rest) == len(args) {
		return args, nil
	}
	return rest, variables
}
