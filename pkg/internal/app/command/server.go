package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/multicall/gctune"
	"keelson.dev/keelson/pkg/internal/app/node"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func (a *app) runCommand(role clusterinfo.Role, usage string) *cli.Command {
	return &cli.Command{
		Name: string(role), Usage: usage,
		Description: "To join a cluster, give --server and a token from `keelson token create` on one of its servers.\n" +
			"SIGHUP reloads the config. SIGTERM and Ctrl-C end only the supervisor: the node keeps running\n" +
			"until `keelson stop`, and the next `keelson " + string(role) + "` adopts it.",
		Flags: configFlagsOf(role),
		Action: withSignals(func(ctx context.Context, c *cli.Context, reload <-chan os.Signal) error {
			defer gctune.Collect()()
			a.Flags = flagsFromChild(ctx)
			err := node.ErrRestart
			for start := resumedStart(); errors.Is(err, node.ErrRestart); start = (startOf{At: time.Now()}) {
				err = a.runNode(ctx, c, role, start, reload)
			}
			// If this build is damaged, run the installed binary, which can repair the committed build.
			if path := launcher.Installed(installed()); (errors.Is(err, payload.ErrDamaged) || errors.Is(err, payload.ErrMissing)) &&
				launcher.InUnit() && os.Getenv(launcher.TrialVariable) == "" && path != "" && !payload.IsSelf(path) {
				a.progressf("%v; starting %s in its place", err, path)
				return become(path, os.Args[1:])
			}
			return err
		}),
	}
}

func (a *app) runNode(ctx context.Context, c *cli.Context, role clusterinfo.Role, start startOf, reload <-chan os.Signal) error {
	build, err := a.build()
	if err != nil {
		return err
	}
	defer build.Payload.Close()
	if err := build.Info.CheckStamps(); err != nil {
		return err
	}
	sources := a.sources(c, role)
	if err := hideSecretFlags(sources); err != nil {
		return err
	}
	onTrial := os.Getenv(launcher.TrialVariable) == build.Info.Build
	l := installed()
	if launcher.InUnit() && launcher.Committed(l) == build.Info.Build {
		if build.Warnings, err = node.StageInstalled(l); err != nil {
			return err
		}
	}
	// Hand over before reading the config, which may have keys that only the other build knows.
	if !onTrial && launcher.Owed(l, build.Info.Build) {
		return becomeCommitted(l, append([]string{launcher.Command, l.DataDir}, os.Args[1:]...))
	}
	operations, err := a.dashboardOperations()
	if err != nil {
		return err
	}
	build.JustChecked = start.Checked
	err = node.Run(ctx, node.Options{
		Build: node.Build{Build: build, Name: a.Name, Operations: operations, Checks: a.Checks, Plan: a.planRemote, Job: func() *exec.Cmd { return detached(jobProgram) }},
		Role:  role, OnTrial: onTrial, Started: start.At, Reload: reload, Progress: a.stderr,
		RunInstalled: func(path string, checked bool) error { return resumeIn(ctx, path, startOf{start.At, checked}) },
		LoadConfig:   func() (*config.Loaded, error) { return config.Load(sources) },
	})
	if staged := new(node.StagedError); errors.As(err, &staged) {
		return becomeCommitted(staged.Layout, append([]string{launcher.Command, staged.Layout.DataDir}, os.Args[1:]...))
	}
	return err
}

func (a *app) launchCommand() *cli.Command {
	return &cli.Command{
		Name: launcher.Command, Hidden: true, SkipFlagParsing: true, HideHelp: true,
		Action: withSignals(func(ctx context.Context, c *cli.Context, reload <-chan os.Signal) error {
			if c.NArg() < 2 {
				return cmdutil.Usagef(c, "this command is for `keelson server` to run")
			}
			l, args := layout.New(c.Args().First()), c.Args().Tail()
			if err := node.Launch(ctx, l, args, reload, a.stderr); ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			return becomeCommitted(l, args)
		}),
	}
}

// giveWay execs the committed build if this binary is outdated. Any outdated binary does so for `server` and `agent`. The installed
// binary also does so for every other command that concerns the node. giveWay returns if this binary is to continue.
func (a *app) giveWay(args []string) {
	ownAffairs := []string{"service", "selinux", "uninstall", "bundle", "sandbox", "scaffold", "fleet"}
	if len(args) == 0 || strings.HasPrefix(args[0], "__") || slices.Contains(ownAffairs, args[0]) || os.Getenv(launcher.TrialVariable) != "" {
		return
	}
	l, asNode := installed(), clusterinfo.Role(args[0]).Valid()
	passed := launcher.PassedOver(l)
	if len(passed) == 0 || !asNode && !payload.IsSelf(launcher.Installed(l)) {
		return
	}
	self, err := payload.OpenSelf()
	if err != nil {
		return
	}
	defer self.Close()
	switch {
	case !slices.Contains(passed, self.ID()) || launcher.Committed(l) == self.ID():
	case !asNode:
		// Check the committed binary first. A truncated binary would crash, while this binary could still help.
		if committed, err := payload.Open(launcher.Executable(l)); err == nil && committed.Close() == nil {
			_ = becomeCommitted(l, args)
		}
	case launcher.CanFallBack(l, self.ID()):
		a.journal().Info("This binary is outdated, so the node runs its current build, " + launcher.Committed(l) + ". `keelson rollback` and `keelson upgrade` change that.")
		a.progressf("warning: %v", becomeCommitted(l, args))
	}
}

func becomeCommitted(l layout.Layout, args []string) error {
	return become(launcher.Executable(l), args)
}

// become replaces this process with another build. The process id stays the same, which systemd needs.
func become(path string, args []string) error {
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, append([]string{path}, args...), os.Environ()))
}

// withSignals gives an action a context that SIGTERM and SIGINT end, and a channel for SIGHUP.
func withSignals(action func(context.Context, *cli.Context, <-chan os.Signal) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		// Catch SIGPIPE, so that the supervisor survives when the reader of its output exits. Ignoring the signal is not an option,
		// because children would inherit that.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(c.Context, syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		return action(ctx, c, reload)
	}
}
