// Package command is the command line: flags and output, with one file per command. Results go to standard output and progress to
// standard error. Exit code 2 means wrong usage or config, and 1 means failure.
package command

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/grpclog"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/fleetcmd"
	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/ops/nodeshell"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/smoke"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/stacks/volumehelper"
)

// app is one run of the program.
type app struct {
	Distribution
	operations []operation.Operation
	// words is the command line, without the program's name.
	words          []string
	stdin          io.Reader
	stdout, stderr io.Writer
}

// Main runs the program and returns its exit code.
func Main(d Distribution, args []string) int {
	a := &app{Distribution: d, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	// When the binary is called by a tool's name, through a link or a mount, it runs that tool.
	switch name := filepath.Base(args[0]); {
	case name == component.VolumeHelper:
		return volumehelper.Main()
	case name == component.NodeShell:
		return nodeshell.Main()
	case name == component.SmokeTest:
		return smoke.Main()
	case name == flagLister:
		return a.exitCode(a.listFlags())
	case d.Programs[name] != nil || name == "crictl":
		return a.exitCode(a.runProgram(name, args[1:]))
	}
	a.giveWay(args[1:])
	var err error
	a.Stacks = stack.Replace(d.Stacks)
	if a.operations, err = a.validate(); err != nil {
		return a.exitCode(err)
	}
	// The linked components send gRPC's log to the terminal, with a line for each attempt to connect.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	log.SetLogger(logr.Discard()) // without a logger, controller-runtime prints a stack trace
	return a.run(context.Background(), args)
}

func (a *app) run(ctx context.Context, args []string) int {
	a.words = args[1:]
	return a.exitCode(cmdutil.Run(ctx, a.root(), args))
}

//go:embed examples.txt
var examples string

const lookCategory = "See how it is"

// root lists the commands in the order in which a new user needs them.
func (a *app) root() *cli.App {
	tools := a.toolCommands()
	commands := a.extend(slices.Concat(
		category("Start a cluster",
			a.runCommand(clusterinfo.Server, "run a server: the control plane, and a node that takes workloads"), a.tokenCommand(),
			a.runCommand(clusterinfo.Agent, "run an agent: a node that only takes workloads"), a.serviceCommand(), a.sandboxCommand(), a.fleetCommand(), a.checkCommand()),
		category("Run applications", tools[0], a.imageCommand(), a.kubeconfigCommand(), a.stackCommand()),
		category(lookCategory, a.statusCommand(), a.dashboardCommand(), a.logsCommand(), a.diagnoseCommand(), a.smokeCommand(), a.versionCommand()),
		category("Change nodes", a.configCommand(), a.planCommand(), a.reloadCommand(), a.restartCommand(), a.nodeCommand(), a.upgradeCommand(), a.rollbackCommand()),
		category("Back up and repair", a.snapshotCommand(), a.repairCommand()),
		category("Secure", a.auditCommand(), a.profileCommand(), a.certCommand(), a.secretsCommand(), a.selinuxCommand()),
		category("Stop and remove", a.stopCommand(), a.resetCommand(), a.uninstallCommand()),
		category("Upstream's other tools, set up for this node", tools[1:]...),
		category("Integrate and extend", a.completionCommand(), a.mcpCommand(), a.bundleCommand(), a.scaffoldCommand()),
		[]*cli.Command{
			a.launchCommand(), a.stoppedCommand(), a.portsCommand(), a.hostOperationCommand(), a.jobCommand(), a.completeCommand(), a.manualCommand(),
			forScripts(a.serviceCommand()), forScripts(a.selinuxCommand()), forScripts(a.restartCommand()), forScripts(a.planCommand()), forScripts(a.smokeCommand()),
		},
	))
	a.offerRemotely(commands)
	cmdutil.AddExamples(a.Name, commands, examples+strings.ReplaceAll("\n"+strings.TrimSpace(fleetcmd.Examples), "\n", "\nfleet "))
	return a.terminal().Root(a.Name, "upstream Kubernetes in one file", a.Version, commands)
}

// forScripts hides a command under a second name, for the install script or another build to call. A distribution may have replaced
// the command under its first name.
func forScripts(command *cli.Command) *cli.Command {
	command.Name, command.Hidden = "__"+command.Name, true
	return command
}

func category(name string, commands ...*cli.Command) []*cli.Command {
	for _, command := range commands {
		command.Category = name
	}
	return commands
}

// build opens the running binary. The caller closes its Payload.
func (a *app) build() (inputs.Build, error) {
	file, err := payload.OpenSelf()
	if err != nil {
		return inputs.Build{}, err
	}
	return inputs.Build{Info: version.Of(a.Version, file), Payload: file, Stacks: a.Stacks, Profiles: a.Profiles, Defaults: a.defaults()}, nil
}

// self describes the running binary, even if the binary has no payload.
func (a *app) self() version.Info {
	file, err := payload.OpenSelf()
	if err == nil {
		defer file.Close()
	}
	return version.Of(a.Version, file)
}

// log returns the logger that prints a procedure's progress.
func (a *app) log() *slog.Logger { return logtext.To(a.stderr) }

func (a *app) progressf(format string, args ...any) { fmt.Fprintf(a.stderr, format+"\n", args...) }

func needRoot(what string) error {
	if os.Geteuid() != 0 {
		return errors.New(what + " needs root; run it with sudo")
	}
	return nil
}
