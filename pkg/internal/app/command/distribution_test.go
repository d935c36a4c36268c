package command

import (
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/ops/operation"
)

func TestScriptsGetTheEnginesOwnCommands(t *testing.T) {
	a := &app{
		Distribution: Distribution{Commands: []Extra{{Name: "reset", Usage: "theirs"}, {Name: "hello", Usage: "theirs"}}},
		operations: []operation.Operation{
			{Set: "node", Name: "list", Description: "theirs"}, {Set: "node", Name: "drain", Description: "theirs"}, {Set: "check", Name: "more", Description: "theirs"},
		},
	}
	for variable, want := range map[string]string{
		"":  "check more=theirs, hello=theirs, node drain=theirs, node list=theirs, reset=theirs",
		"1": "check=engine, hello=theirs, node drain=theirs, node list=engine, reset=engine",
	} {
		t.Setenv(engineCommandsVariable, variable)
		var got []string
		for _, command := range a.extend([]*cli.Command{
			{Name: "reset", Usage: "engine"}, {Name: "node", Subcommands: []*cli.Command{{Name: "list", Usage: "engine"}}}, {Name: "check", Usage: "engine"},
		}) {
			for _, sub := range command.Subcommands {
				got = append(got, command.Name+" "+sub.Name+"="+sub.Usage)
			}
			if len(command.Subcommands) == 0 {
				got = append(got, command.Name+"="+command.Usage)
			}
		}
		if slices.Sort(got); strings.Join(got, ", ") != want {
			t.Errorf("with %q: got %q", variable, got)
		}
	}
}
