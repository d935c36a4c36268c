// Package cli is Keelson's extension API. A distribution is a short main function that passes options
// to Main, and the stock one is no different:
//
//	func main() {
//		cli.Main(cli.Stock(), cli.WithName("acme"), cli.WithStack("greeting", renderGreeting))
//	}
//
// `keelson scaffold` writes such a module, with the go.mod, build flags and version stamps that it needs.
// A wrong option makes the program fail at its start, whatever the command is.
//
// Structs may gain fields in later releases, so write them with their fields' names.
package cli

import (
	"fmt"
	"os"
	"slices"

	"keelson.dev/keelson/pkg/internal/app/command"
	"keelson.dev/keelson/pkg/internal/app/multicall"
	"keelson.dev/keelson/pkg/internal/app/upstream"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/security/cis"
)

// Option configures the root command.
type Option func(*rootConfig)

type rootConfig struct {
	distribution command.Distribution
}

// Main runs the program, and exits.
func Main(options ...Option) { os.Exit(Run(os.Args, options...)) }

// Run runs a command line whose first word is the program, and returns the exit code. It is for a distribution's tests.
func Run(args []string, options ...Option) int {
	root := rootConfig{distribution: command.Distribution{Name: "keelson", Version: version.Release(), Programs: upstream.Programs(), Flags: upstream.Flags()}}
	if main := multicall.Daemon(root.distribution.Programs, args); main != nil {
		return main()
	}
	Combine(options...)(&root)
	return command.Main(root.distribution, args)
}

// Combine makes one option of several, which apply in their order.
func Combine(options ...Option) Option {
	return func(root *rootConfig) {
		for _, option := range options {
			option(root)
		}
	}
}

// Stock adds all that the stock distribution has: its stacks, profiles, audit checks and tool sets.
func Stock() Option {
	// main calls Stock in every process, and a component's process has not initialized the packages that stock uses.
	return func(root *rootConfig) { stock()(root) }
}

// CISProfile returns the stock profile "cis", to be given another name and built on.
func CISProfile() Profile { return cis.Profile() }

// WithName names the program in its help, its version and to MCP clients. The name must be a DNS label.
// Paths, variables and the advice in messages still say "keelson".
func WithName(name string) Option {
	return func(root *rootConfig) { root.distribution.Name = name }
}

// WithVersion replaces the version that the build was stamped with.
func WithVersion(version string) Option {
	return func(root *rootConfig) { root.distribution.Version = version }
}

// WithProfile adds profiles that the config key profile can name.
func WithProfile(profiles ...Profile) Option {
	return func(root *rootConfig) { root.distribution.Profiles = append(root.distribution.Profiles, profiles...) }
}

// WithoutProfile takes out profiles that earlier options have added. A node whose cluster has such a profile refuses to start.
func WithoutProfile(names ...string) Option {
	return func(root *rootConfig) {
		remove(root, "WithoutProfile", &root.distribution.Profiles, names, func(p Profile) string { return p.Name })
	}
}

// WithDefaultProfile chooses the profile of each new cluster whose config names none. It is WithConfigDefault for the key profile.
func WithDefaultProfile(name string) Option { return WithConfigDefault("profile", name) }

// WithConfigDefault sets the default of a config key that is the same on every node, such as "enable", "podCIDR" or
// "registries.system". A list takes any number of values. A config that sets the key replaces the whole default.
//
// A cluster stores the defaults of the build that creates it, and keeps them for good. So a later build with other defaults
// changes no existing cluster.
func WithConfigDefault(key string, values ...string) Option {
	return func(root *rootConfig) {
		if root.distribution.ConfigDefaults == nil {
			root.distribution.ConfigDefaults = map[string][]string{}
		}
		root.distribution.ConfigDefaults[key] = values
	}
}

// WithAuditCheck adds controls to the command audit.
func WithAuditCheck(checks ...AuditCheck) Option {
	return func(root *rootConfig) { root.distribution.Checks = append(root.distribution.Checks, checks...) }
}

// WithoutAuditCheck takes out controls that earlier options have added, by their IDs.
func WithoutAuditCheck(ids ...string) Option {
	return func(root *rootConfig) {
		remove(root, "WithoutAuditCheck", &root.distribution.Checks, ids, func(c AuditCheck) string { return c.ID })
	}
}

// WithToolSet adds operations, each as the command "SET NAME" and the MCP tool "SET_NAME". An operation
// replaces an earlier operation or an engine's command that has the same two names.
func WithToolSet(sets ...ToolSet) Option {
	return func(root *rootConfig) { root.distribution.ToolSets = append(root.distribution.ToolSets, sets...) }
}

// WithCommand adds commands. A command replaces the engine's command of the same name. The names server, agent, status,
// stop, version and help are refused.
func WithCommand(commands ...Command) Option {
	return func(root *rootConfig) { root.distribution.Commands = append(root.distribution.Commands, commands...) }
}

// remove deletes the named items from a list of the distribution. A name that no item has is a fault of the distribution.
func remove[T any](root *rootConfig, option string, list *[]T, names []string, nameOf func(T) string) {
	for _, name := range names {
		before := len(*list)
		if *list = slices.DeleteFunc(*list, func(item T) bool { return nameOf(item) == name }); len(*list) == before {
			root.distribution.Faults = append(root.distribution.Faults, fmt.Errorf("%s: no earlier option has added %q", option, name))
		}
	}
}
