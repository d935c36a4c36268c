// Package cli is Keelson's extension API. A distribution is a short main function that passes options
// to Main, and the stock one is no different:
//
//	func main() {
//		cli.Main(cli.Stock(), cli.WithStack("greeting", renderGreeting))
//	}
package cli

import (
	"os"

	"keelson.dev/keelson/pkg/internal/command"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/stack/coredns"
	"keelson.dev/keelson/pkg/internal/stack/kubevip"
	"keelson.dev/keelson/pkg/internal/upstream"
	"keelson.dev/keelson/pkg/internal/version"
)

// Option configures the root command.
type Option func(*rootConfig)

type rootConfig struct {
	distribution command.Distribution
}

// Main runs the program, and exits.
func Main(options ...Option) {
	root := rootConfig{distribution: command.Distribution{Version: version.Release(), Programs: upstream.Programs()}}
	for _, option := range options {
		option(&root)
	}
	os.Exit(command.Main(root.distribution))
}

// Stock adds everything that the stock distribution has.
func Stock() Option {
	return func(root *rootConfig) {
		WithStack(coredns.Name, coredns.Render)(root)
		WithStack(kubevip.Name, kubevip.Render)(root)
	}
}

// WithStack adds a stack, which every start and reload applies to the cluster unless the config disables
// it. The name must be a DNS label that no other stack has; otherwise the program fails when it starts.
func WithStack(name string, stack StackFunc) Option {
	return func(root *rootConfig) {
		root.distribution.Stacks = append(root.distribution.Stacks, render.NamedStack{Name: name, Render: stack})
	}
}
