package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/defaults"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/model/profile/flagcheck"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// Distribution is what a main function puts together.
type Distribution struct {
	Name, Version string
	Stacks        []stack.Definition
	Profiles      []profile.Profile
	Checks        []audit.Check
	ToolSets      []operation.ToolSet
	Commands      []Extra
	// ConfigDefaults holds the distribution's own defaults, by config key.
	ConfigDefaults map[string][]string
	// Faults lists what went wrong while the options were applied.
	Faults []error
	// Programs are the linked upstream programs, by name.
	Programs map[string]func() int
	// Flags lists the flags of one of those programs, as config.Components does.
	Flags func(program string) map[string]bool
}

// Extra is a command that a distribution adds.
type Extra struct {
	// Name is a DNS-1123 label.
	Name string
	// Usage is the command's line in the help.
	Usage string
	// Run parses its own flags. Its context ends with SIGTERM or Ctrl-C.
	Run func(context.Context, ExtraEnv) error
}

// ExtraEnv is what an Extra command is given.
type ExtraEnv struct {
	// Args are the words after the command's name.
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Layout holds the paths of the node on this host. Without a node, it holds the default paths.
	Layout   layout.NodeLayout
	Versions version.ComponentVersions
}

// engineCommandsVariable is set by the scripts of the fleet and of Cluster API. With it set, they get the engine's own commands, even
// those that a distribution has replaced.
const engineCommandsVariable = "_KEELSON_ENGINE_COMMANDS"

// needed reports whether the engine or the install script runs a command. A distribution may replace any other command, so
// that a new command in a later release cannot break the distribution.
func needed(name string) bool {
	return slices.Contains([]string{"server", "agent", "status", "stop", "version", "help"}, name)
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// names lists the profiles and stacks that a config can name.
func (d Distribution) names() config.Names {
	names := config.Names{Profiles: d.profileNames()}
	for _, definition := range d.Stacks {
		if names.Stacks = append(names.Stacks, definition.Name); definition.OptIn {
			names.OptIn = append(names.OptIn, definition.Name)
		}
	}
	return names
}

// defaults returns the distribution's config defaults. validate reports any errors in them.
func (d Distribution) defaults() defaults.Defaults {
	parsed, _ := defaults.Parse(d.ConfigDefaults, d.names())
	return parsed
}

func (d Distribution) validateProfiles() error {
	context := profile.Context{KubernetesVersion: version.Of(d.Version, nil).Kubernetes, ConfigDir: layout.New(config.DefaultDataDir).K8sConfigDir}
	if err := profile.Validate(d.Profiles, context); err != nil {
		return err
	}
	return flagcheck.Check(d.Profiles)
}

// validate reports all that is wrong with a distribution, and returns its operations.
func (d Distribution) validate() ([]operation.Operation, error) {
	operations, err := operation.Collect(d.ToolSets)
	_, defaultsErr := defaults.Parse(d.ConfigDefaults, d.names())
	errs := slices.Concat(d.Faults, []error{
		d.validateProfiles(), audit.Validate(d.Checks), err, defaultsErr,
		stack.Validate(d.Stacks, append(clusterinfo.Switches(), render.AccessStack), append(components.Children(), components.StaticPods()...)),
	})
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	if !isLabel(d.Name) {
		fail("the program's name %q must be a DNS label", d.Name)
	}
	for _, op := range operations {
		if needed(op.Set) {
			fail("tool set %q: the engine needs its own command of that name", op.Set)
		}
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
	var kept []*cli.Command
	if os.Getenv(engineCommandsVariable) != "" {
		for _, command := range commands {
			kept = append(append(kept, command), command.Subcommands...)
		}
	}
	put := func(list []*cli.Command, command *cli.Command) []*cli.Command {
		if slices.ContainsFunc(list, func(c *cli.Command) bool { return c.Name == command.Name && slices.Contains(kept, c) }) {
			return list
		}
		return append(slices.DeleteFunc(list, func(c *cli.Command) bool { return c.Name == command.Name }), command)
	}
	for _, op := range a.operations {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.Name == op.Set && len(c.Subcommands) > 0 })
		if i < 0 {
			commands = put(commands, &cli.Command{Name: op.Set, Category: "Operations"})
			if i = len(commands) - 1; commands[i].Name != op.Set || slices.Contains(kept, commands[i]) {
				continue
			}
		}
		group := commands[i]
		if group.Subcommands = put(group.Subcommands, a.operationCommand(op)); group.Category == "Operations" {
			group.Usage = cmdutil.JoinNames(group.Subcommands)
		}
	}
	for _, command := range commands {
		if command.Category == "Operations" && !slices.ContainsFunc(a.operations, func(op operation.Operation) bool { return op.Set == command.Name && op.Tier != operation.Read }) {
			command.Category = lookCategory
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
