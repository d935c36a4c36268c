package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/security/selinux"
)

func (a *app) serviceCommand() *cli.Command {
	return &cli.Command{Name: "service", Usage: "install or remove the service of systemd or OpenRC", Subcommands: []*cli.Command{
		{
			Name: "install", Usage: "install, enable and start the service keelson, and the SELinux module where there is SELinux",
			Description: "The binary copies itself to /usr/local/bin/keelson, or to /opt/bin if /usr is read-only, unless it comes from a package. Settings belong in /etc/keelson.\n" +
				"If the node runs already, its supervisor is replaced and its pods keep running. Its flags go into a drop-in of the config.",
			Flags: []cli.Flag{
				roleFlag("as before, or server"),
				&cli.BoolFlag{Name: "no-start", Usage: "leave the start to the next boot, or to systemctl", DisableDefaultText: true},
				&cli.DurationFlag{Name: "timeout", Usage: "wait at most `DURATION` for the node to be up", Value: 5 * time.Minute},
			},
			Action: cmdutil.Interruptible(a.installService),
		},
		{
			Name: "uninstall", Usage: "stop the node, and remove the units and the node's mounts, links and rules; keep all data",
			Action: cmdutil.Interruptible(func(ctx context.Context, _ *cli.Context) error {
				if err := needInit(); err != nil {
					return err
				}
				if err := uninstallService(ctx); err != nil {
					return err
				}
				if l := installed(); nodestate.HasNode(l) {
					if err := a.holding(ctx, l, func(held *teardown.Node) error { return held.Clear(ctx) }); err != nil {
						return err
					}
					a.progressf("The node is stopped, and its data is kept in %s.", l.DataDir)
				}
				a.progressf("%s is uninstalled.", serviceName())
				return nil
			}),
		},
	}}
}

func serviceName() string {
	if openrc.Runs() {
		return "The service " + openrc.Service
	}
	return systemd.Unit
}

func uninstallService(ctx context.Context) error {
	return errors.Join(systemd.With(ctx, func(s systemd.Systemd) error { return s.Uninstall(ctx) }), openrc.Uninstall(ctx))
}

func needInit() error {
	if !facts.RunsSystemd() && !openrc.Runs() {
		return errors.New("this host does not run systemd or OpenRC; have its init system run `keelson server` or `keelson agent`")
	}
	return needRoot("changing the service")
}

func (a *app) installService(ctx context.Context, c *cli.Context) error {
	if c.Duration("timeout") <= 0 {
		return cmdutil.Usagef(c, "--timeout must be more than 0")
	} else if err := needInit(); err != nil {
		return err
	}
	l := installed()
	ofNode := nodestate.Installed(l).Role
	role := cmp.Or(clusterinfo.Role(c.String("role")), ofNode, systemd.Role(l), clusterinfo.Server)
	if ofNode != "" && role != ofNode {
		return cmdutil.Usagef(c, "this host is %s already; leave --role out, or delete the node first with `keelson reset`", ofNode.WithArticle())
	}
	if ofNode != "" {
		if err := a.keepFlags(l, role); err != nil {
			return err
		}
	}
	if err := a.installSelf(l); err != nil {
		return err
	}
	if facts.ReadSELinux().Policy != "" {
		if err := selinux.InstallModule(ctx, l, a.log()); err != nil {
			return err
		}
	}
	if openrc.Runs() {
		return a.installOpenRC(ctx, c, l, role)
	}
	_, absent := os.Stat(filepath.Join(systemd.PackagedUnits, systemd.Unit))
	return systemd.With(ctx, func(s systemd.Systemd) error {
		if err := errors.Join(launcher.Prefer(l), s.Install(ctx, l, role, absent == nil && launcher.Installed(l) == l.PackagedFile, a.log())); err != nil {
			return err
		}
		a.progressf("%s is enabled, for %s.", systemd.Unit, role.WithArticle())
		if c.Bool("no-start") {
			return nil
		}
		return a.startService(ctx, l, func() error { return a.restartUnit(ctx, s, c.Duration("timeout")) })
	})
}

// installSelf copies the running binary to where the unit looks for it.
func (a *app) installSelf(l layout.Layout) error {
	build, err := a.build()
	if err != nil {
		return err
	}
	defer build.Payload.Close()
	if err := build.Info.CheckStamps(); err != nil || payload.IsSelf(launcher.Installed(l)) {
		return err
	} else if payload.IsSelf(l.PackagedFile) {
		return fmt.Errorf("%s would be run in place of %s; remove it, and run this again", launcher.Installed(l), l.PackagedFile)
	}
	self, err := os.Open(payload.Self)
	if err != nil {
		return err
	}
	defer self.Close()
	target, dir := l.LocalFile, filepath.Dir(l.LocalFile)
	if launcher.Installed(l) == l.OptFile || errors.Is(cmp.Or(os.MkdirAll(dir, 0o755), unix.Access(dir, unix.W_OK)), unix.EROFS) {
		target = l.OptFile
	}
	a.progressf("Copying this binary to %s.", target)
	return atomicfile.Write(target, 0o755, func(out *os.File) error {
		_, err := io.Copy(out, self)
		return err
	})
}

// startService hands the node over to the service. restart returns once the node is up.
func (a *app) startService(ctx context.Context, l layout.Layout, restart func() error) error {
	// Stop a supervisor that was started by hand, because it would keep the service's supervisor from running.
	if err := teardown.Hold(ctx, l, a.log(), func(*teardown.Node) error { return nil }); err != nil {
		return err
	}
	first := !nodestate.HasNode(l)
	if err := restart(); err != nil {
		return err
	}
	if a.progressf("The node is up."); first && nodestate.Installed(l).Role == clusterinfo.Server {
		a.progressf("%s", backup.KeepTheKey(installed()))
	}
	return nil
}

func (a *app) restartUnit(ctx context.Context, s systemd.Systemd, timeout time.Duration) error {
	began := time.Now()
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch err := s.Restart(waiting, a.log()); {
	case err == nil:
		return nil
	case waiting.Err() != nil:
		return fmt.Errorf("the node is not up after %s, and keeps trying; see `keelson status`", time.Since(began).Round(time.Second))
	default:
		said := exec.CommandContext(ctx, "journalctl", "--identifier", layout.OwnLog, "--since", fmt.Sprintf("@%d", began.Unix()), "--lines", "30", "--output", "cat", "--no-pager")
		said.Stdout = a.stderr
		_ = said.Run() // the error says where to look
		return fmt.Errorf("%w; remove the cause above, and run this again. See also `journalctl -u keelson`", err)
	}
}

// stoppedCommand is the hidden command that the systemd units run whenever they stop, for any reason. OpenRC runs it only
// when the node is to stop.
func (a *app) stoppedCommand() *cli.Command {
	return &cli.Command{
		Name: "__stopped", Hidden: true, HideHelp: true,
		Action: func(c *cli.Context) error {
			if openrc.Runs() && nodestate.HasNode(installed()) {
				return teardown.Hold(c.Context, installed(), a.log(), func(held *teardown.Node) error { return held.Stop(c.Context, true) })
			}
			return systemd.With(c.Context, func(s systemd.Systemd) error {
				if ending, err := s.Ending(c.Context); !ending || !nodestate.HasNode(installed()) {
					return err
				}
				return teardown.Hold(c.Context, installed(), a.journal(), func(held *teardown.Node) error {
					held.Within = s.StopTimeout(c.Context)
					return held.Stop(c.Context, true)
				})
			})
		},
	}
}

// journal returns the logger for a command that a unit runs. It writes to the journal directly, because the unit logs everything on
// standard error as an error.
func (a *app) journal() *slog.Logger {
	return logtext.New(func(entry logtext.Entry) {
		if logs.Send(layout.OwnLog, entry.Text, nil) != nil {
			fmt.Fprintln(a.stderr, entry.Text)
		}
	})
}
