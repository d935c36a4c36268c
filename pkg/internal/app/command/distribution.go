package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// Distribution is what a main function puts together.
type Distribution struct {
	Name, Version string
	Stacks        []render.NamedStack
	Profiles      []profile.Profile
	Checks        []audit.Check
	ToolSets      []operation.ToolSet
	Commands      []Extra
	// Programs are the linked upstream programs, by name.
	Programs map[string]func() int
	// Flags lists the flags of one of them, as config.Components does.
	Flags func(program string) map[string]bool
}

// Extra is a command of a distribution's own.
type Extra struct {
	// Name is a DNS-1123 label.
	Name string
	// Usage is its line in the help.
	Usage string
	// Run parses its own flags. Its context ends with SIGTERM or Ctrl-C.
	Run func(context.Context, ExtraEnv) error
}

// ExtraEnv is what such a command is given.
type ExtraEnv struct {
	// Args are the words after its name.
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Layout is that of the node on this host, or the default one if there is none.
	Layout   layout.NodeLayout
	Versions version.ComponentVersions
}

// needed names the commands that the engine and the install script run. A distribution may replace any other, so
// that a later release's new command cannot break it.
func needed(name string) bool {
	return slices.Contains([]string{"server", "agent", "status", "stop", "version", "help"}, name)
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// withoutReplaced leaves out the stock stacks that give way to a distribution's of the same name.
func withoutReplaced(stacks []render.NamedStack) []render.NamedStack {
	return slices.DeleteFunc(slices.Clone(stacks), func(stock render.NamedStack) bool {
		return stock.Yields && slices.ContainsFunc(stacks, func(own render.NamedStack) bool { return own.Name == stock.Name && !own.Yields })
	})
}

// validate reports all that is wrong with a distribution, and returns its operations.
func (d Distribution) validate() ([]operation.Operation, error) {
	operations, err := operation.Collect(d.ToolSets)
	errs := []error{profile.Validate(d.Profiles, profile.Context{KubernetesVersion: version.Of(d.Version, nil).Kubernetes}), audit.Validate(d.Checks), err}
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	if !isLabel(d.Name) {
		fail("the program's name %q must be a DNS label", d.Name)
	}
	for _, op := range operations {
		if needed(op.Set) {
			fail("tool set %q: the engine needs its own command of that name", op.Set)
		}
	}
	names := append(clusterinfo.Switches(), render.AccessStack)
	for _, stack := range d.Stacks {
		switch {
		case !isLabel(stack.Name):
			fail("stack %q: its name must be a DNS label", stack.Name)
		case slices.Contains(names, stack.Name):
			fail("stack %q: the name is taken", stack.Name)
		case stack.Render == nil:
			fail("stack %q: its function is nil", stack.Name)
		}
		names = append(names, stack.Name)
	}
	for i, extra := range d.Commands {
		switch {
		case !isLabel(extra.Name):
			fail("command %q: Name: it must be a DNS label", extra.Name)
		case needed(extra.Name) || slices.ContainsFunc(d.Commands[:i], func(other Extra) bool { return other.Name == extra.Name }):
			fail("command %q: Name: it is taken", extra.Name)
		case extra.Run == nil:
			fail("command %q: Run: it is nil", extra.Name)
		}
	}
	return operations, errors.Join(errs...)
}

// extend adds the distribution's operations and commands to the engine's.
func (a *app) extend(commands []*cli.Command) []*cli.Command {
	put := func(list []*cli.Command, command *cli.Command) []*cli.Command {
		return append(slices.DeleteFunc(list, func(c *cli.Command) bool { return c.Name == command.Name }), command)
	}
	for _, op := range a.operations {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.Name == op.Set && len(c.Subcommands) > 0 })
		if i < 0 {
			commands = put(commands, &cli.Command{Name: op.Set, Category: "Operations"})
			i = len(commands) - 1
		}
		group := commands[i]
		if group.Subcommands = put(group.Subcommands, a.operationCommand(op)); group.Category == "Operations" {
			group.Usage = cmdutil.JoinNames(group.Subcommands)
		}
	}
	for _, extra := range a.Commands {
		commands = put(commands, &cli.Command{
			Name: extra.Name, Usage: extra.Usage, Category: "More", SkipFlagParsing: true, HideHelp: true,
			Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
				file, err := payload.OpenSelf()
				if err == nil {
					defer file.Close()
				}
				return extra.Run(ctx, ExtraEnv{
					Args: c.Args().Slice(), Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr,
					Layout: installed().NodeLayout, Versions: version.Of(a.Version, file).Components(),
				})
			}),
		})
	}
	return commands
}
