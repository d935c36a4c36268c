// Package command is the command line: flags and output, one file a command. Results go to standard
// output and progress to standard error. Exit code 2 means wrong usage or config, and 1 failure.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/grpclog"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/node"
	"keelson.dev/keelson/pkg/internal/payload"
	"keelson.dev/keelson/pkg/internal/podnet"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/version"
)

// Distribution is what a main function puts together.
type Distribution struct {
	Version string
	Stacks  []render.NamedStack
	// Programs are the linked upstream programs, by name.
	Programs map[string]func() int
}

// app is one run of the program.
type app struct {
	Distribution
	stdin          io.Reader
	stdout, stderr io.Writer
}

// Main runs the program and returns its exit code.
func Main(d Distribution) int {
	a := &app{Distribution: d, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	// Called by an upstream program's name, through a link or a mount, the file is that program.
	if name := filepath.Base(os.Args[0]); name == render.PodNetwork {
		return podnet.Main()
	} else if d.Programs[name] != nil || name == "crictl" {
		return a.exitCode(a.runProgram(name, os.Args[1:]))
	}
	if err := d.validate(); err != nil {
		return a.exitCode(err)
	}
	// The linked components send gRPC's log to the terminal, with a line for each attempt to connect.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	root := a.root()
	return a.exitCode(root.RunContext(context.Background(), append(os.Args[:1:1], flagsFirst(root.Commands, os.Args[1:])...)))
}

func (d Distribution) validate() error {
	names := []string{render.AccessStack, cluster.NetworkPolicy}
	for _, stack := range d.Stacks {
		switch {
		case len(validation.IsDNS1123Label(stack.Name)) > 0:
			return fmt.Errorf("stack %q: its name must be a DNS label", stack.Name)
		case slices.Contains(names, stack.Name):
			return fmt.Errorf("stack %q: the name is taken", stack.Name)
		case stack.Render == nil:
			return fmt.Errorf("stack %q: its function is nil", stack.Name)
		}
		names = append(names, stack.Name)
	}
	return nil
}

func (a *app) root() *cli.App {
	root := &cli.App{
		Name:  "keelson",
		Usage: "upstream Kubernetes in one file",
		Commands: slices.Concat(
			category("Run",
				a.runCommand(cluster.Server, "run a server: the control plane, and a node that takes workloads"),
				a.runCommand(cluster.Agent, "run an agent: a node that only takes workloads"),
				a.launchCommand(), a.stopCommand(), a.resetCommand(), a.sandboxCommand()),
			category("Look", a.statusCommand(), a.logsCommand(), a.planCommand(), a.checkCommand(), a.versionCommand()),
			category("Manage", a.tokenCommand(), a.nodeCommand(), a.configCommand(), a.imageCommand(), a.completionCommand(), a.completeCommand()),
			category("Tools, pointed at this node", a.toolCommands()...),
		),
		Flags:                     []cli.Flag{&cli.BoolFlag{Name: "version", Usage: "print the version", DisableDefaultText: true}},
		Reader:                    a.stdin,
		Writer:                    a.stdout,
		ErrWriter:                 a.stderr,
		DisableSliceFlagSeparator: true, // the config package knows which lists have commas in their values
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {}, // exitCode does it
	}
	root.Action = func(c *cli.Context) error {
		if c.Bool("version") {
			fmt.Fprintln(a.stdout, "keelson", a.Version)
			return nil
		}
		return chooseCommand(c)
	}
	makeStrict(root.Commands)
	return root
}

func category(name string, commands ...*cli.Command) []*cli.Command {
	for _, command := range commands {
		command.Category = name
	}
	return commands
}

// build opens the running executable. The caller closes its Payload.
func (a *app) build() (node.Build, error) {
	file, err := payload.OpenSelf()
	if err != nil {
		return node.Build{}, err
	}
	return node.Build{Info: version.Of(a.Version, file), Payload: file, Stacks: a.Stacks}, nil
}

func (a *app) progressf(format string, args ...any) { fmt.Fprintf(a.stderr, format+"\n", args...) }

func needRoot(what string) error {
	if os.Geteuid() != 0 {
		return errors.New(what + " needs root; run it with sudo")
	}
	return nil
}
