// Package cli is Keelson's extension API. A distribution is a short main function that passes options
// to Main, and the stock one is no different:
//
//	func main() {
//		cli.Main(cli.Stock(), cli.WithName("acme"), cli.WithStack("greeting", renderGreeting))
//	}
//
// `keelson scaffold` writes such a module, with the go.mod, build flags and version stamps that it needs.
// Whatever is wrong with the options makes the program fail when it starts, whichever command is asked for.
//
// Structs may gain fields in later releases, so write them with their fields' names.
package cli

import (
	"os"

	"keelson.dev/keelson/pkg/internal/app/command"
	"keelson.dev/keelson/pkg/internal/app/upstream"
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/security/cis"
	"keelson.dev/keelson/pkg/internal/security/selinux"
	"keelson.dev/keelson/pkg/internal/stacks/cilium"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
	"keelson.dev/keelson/pkg/internal/stacks/ingress"
	"keelson.dev/keelson/pkg/internal/stacks/kubevip"
	"keelson.dev/keelson/pkg/internal/stacks/metricsserver"
	"keelson.dev/keelson/pkg/internal/stacks/storage"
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
	if main := command.Daemon(root.distribution.Programs, args); main != nil {
		return main()
	}
	for _, option := range options {
		option(&root)
	}
	return command.Main(root.distribution, args)
}

// Stock adds all that the stock distribution has: its stacks, profiles, audit checks and tool sets.
func Stock() Option {
	return func(root *rootConfig) {
		WithStack(coredns.Name, coredns.Render)(root)
		root.distribution.Stacks = append(root.distribution.Stacks,
			render.NamedStack{Name: kubevip.Name, Render: kubevip.Render, Wanted: render.WantsVIP},
			render.NamedStack{Name: cilium.Name, Render: cilium.Render, Yields: true, Wanted: cilium.Wanted},
			render.NamedStack{Name: storage.Local, Render: storage.RenderLocal, Yields: true},
			render.NamedStack{Name: metricsserver.Name, Render: metricsserver.Render, Yields: true},
			render.NamedStack{Name: storage.NFS, Render: storage.RenderNFS, Yields: true, OptIn: true},
			render.NamedStack{Name: ingress.Name, Render: ingress.Render, Yields: true, OptIn: true})
		WithProfile(cis.Profiles()...)(root)
		WithAuditCheck(cis.Checks()...)(root)
		WithAuditCheck(selinux.Checks()...)(root)
		WithToolSet(toolsets.All()...)(root)
	}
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

// WithStack adds a stack, which the servers keep applied unless the config disables it. The name must be a DNS
// label that no other stack has, but it may replace a stock stack other than coredns and kube-vip.
func WithStack(name string, stack StackFunc) Option {
	return func(root *rootConfig) {
		root.distribution.Stacks = append(root.distribution.Stacks, render.NamedStack{Name: name, Render: stack})
	}
}

// WithProfile adds profiles that the config key profile can name.
func WithProfile(profiles ...Profile) Option {
	return func(root *rootConfig) { root.distribution.Profiles = append(root.distribution.Profiles, profiles...) }
}

// WithAuditCheck adds controls to the command audit.
func WithAuditCheck(checks ...AuditCheck) Option {
	return func(root *rootConfig) { root.distribution.Checks = append(root.distribution.Checks, checks...) }
}

// WithToolSet adds operations, each as the command "SET NAME" and the MCP tool "SET_NAME". One replaces an
// operation of the same names from an earlier tool set, or such a command of the engine.
func WithToolSet(sets ...ToolSet) Option {
	return func(root *rootConfig) { root.distribution.ToolSets = append(root.distribution.ToolSets, sets...) }
}

// WithCommand adds commands. One replaces the engine's of the same name, except server, agent, status, stop,
// version and help, which are refused.
func WithCommand(commands ...Command) Option {
	return func(root *rootConfig) { root.distribution.Commands = append(root.distribution.Commands, commands...) }
}
