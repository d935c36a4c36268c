// Package flagcheck checks profiles' flags against the flags that the components have. It reads a generated list, because
// asking a component takes a process that has initialized that component's packages.
package flagcheck

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// List has a line for each flag: "PROGRAM --NAME", followed by " switch" if the flag may stand without a value.
// `go test ./pkg/cli -update` writes it, and the same test fails when the list is out of date.
//
//go:embed flags.txt
var List string

// Check reports each flag that its component lacks or that the node relies on, and each switch without a value. The profiles
// must have passed profile.Validate.
func Check(profiles []profile.Profile) error {
	var errs []error
	lines := "\n" + List
	for _, p := range profiles {
		for _, list := range profile.FlagLists(p) {
			fail := func(field, format string, args ...any) {
				errs = append(errs, fmt.Errorf("profile %q: %s%s: %s", p.Name, list.Field, field, fmt.Sprintf(format, args...)))
			}
			for i, flag := range list.Flags {
				line := "\n" + list.Program + " " + flag.Name
				isSwitch := strings.Contains(lines, line+" switch\n")
				if !isSwitch && !strings.Contains(lines, line+"\n") {
					fail(fmt.Sprintf("[%d].Name", i), "%s has no flag %s", list.Program, flag.Name)
				} else if isSwitch && flag.Value == "" {
					fail(fmt.Sprintf("[%d].Value", i), `%s needs a value; write "true" to turn it on`, flag.Name)
				}
			}
			for _, why := range refusedInAConfig(list) {
				fail("", "%s", why)
			}
		}
	}
	return errors.Join(errs...)
}

// refusedInAConfig holds a profile to the rules for a user's extraArgs, which know the flags that the node relies on.
func refusedInAConfig(list profile.FlagList) (reasons []string) {
	if len(list.Flags) == 0 {
		return nil
	}
	var args []string
	for _, flag := range list.Flags {
		args = append(args, flag.Name+"=value")
	}
	spec := map[string]any{list.Section: map[string]any{"extraArgs": args}}
	file, err := json.Marshal(map[string]any{"apiVersion": v1.APIVersion, "kind": v1.Kind, "spec": spec})
	if err == nil {
		_, err = config.Vet(file, false)
	}
	if err == nil {
		return nil
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		if _, why, found := strings.Cut(line, ": "); found {
			line = why // without "SECTION.extraArgs item N"
		}
		reasons = append(reasons, line)
	}
	return reasons
}
