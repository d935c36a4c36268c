// Package fleetcmd is the fleet's command line. Both the keelson binary and the stand-alone fleet tool use it.
package fleetcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/provision/fleet"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// Usage says what the commands are for.
const Usage = "install and manage a cluster over SSH, from a fleet file"

type program struct {
	cmdutil.Terminal
	self string
}

// All returns the commands. self is the path of a keelson binary for blank hosts, or empty.
func All(terminal cmdutil.Terminal, self string) []*cli.Command {
	p := program{terminal, self}
	keyFile := func(usage string) cli.Flag {
		return &cli.StringFlag{Name: "recovery-key-file", Usage: usage, DefaultText: "the snapshot's name with .key"}
	}
	return []*cli.Command{
		p.initCommand(), p.convertCommand(),
		{
			Name: "apply", Usage: "make the hosts match the fleet file; run it again after a change or a failure",
			Flags: flags(limitFlag(), timeoutFlag(),
				cmdutil.SwitchFlag("dry-run", "show what would change, and change nothing"),
				cmdutil.SwitchFlag("force", "reload, run hooks and test even if nothing has changed; ignore wrong clocks, closed ports, failed drains and a quorum without spare servers"),
				cmdutil.SwitchFlag("commit", "take the second step of an upgrade to a new minor version, after which only a snapshot leads back"),
				cmdutil.SwitchFlag("no-wait", "wait for no agent but the first that reloads, and leave out the smoke test"),
				&cli.StringFlag{Name: "former-name", Usage: "rename the fleet that the hosts know by this `NAME`"},
				&cli.StringFlag{Name: "restore-from", Usage: "start blank servers from this `SNAPSHOT`"}, keyFile("`FILE` with the snapshot's key")),
			Action: func(c *cli.Context) error {
				if c.IsSet("recovery-key-file") && c.String("restore-from") == "" {
					return cmdutil.Usagef(c, "--recovery-key-file needs --restore-from")
				}
				return p.following(func(ctx context.Context, _ *cli.Context, f *fleet.Fleet, _ *spec.File) error {
					if f.RestoreFrom != "" {
						f.RecoveryKeyFile = cmp.Or(f.RecoveryKeyFile, f.RestoreFrom+".key")
					}
					return f.Apply(ctx)
				})(c)
			},
		},
		{
			Name: "check", Usage: "check the fleet file and the hosts; change nothing",
			Flags: flags(limitFlag(), cmdutil.SwitchFlag("file-only", "check only the fleet file, and connect to no host")),
			Action: p.following(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, _ *spec.File) error {
				if c.Bool("file-only") {
					return f.CheckFile(ctx)
				}
				return f.Check(ctx)
			}),
		},
		p.statusCommand(), p.diagnoseCommand(), p.kubeconfigCommand(),
		{
			Name: "backup", Usage: "save a snapshot of the cluster and its recovery key on this machine", ArgsUsage: "[NEW-FILE]",
			Flags: flags(timeoutFlag(), keyFile("`FILE` for the key, which is the same for all of a cluster's snapshots")),
			Action: p.following(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, file *spec.File) error {
				path := cmp.Or(c.Args().First(), file.Name+"-"+time.Now().UTC().Format("20060102-150405")+".snapshot")
				if _, err := os.Lstat(path); err == nil || c.NArg() > 1 {
					return cmdutil.Usagef(c, "name one file that does not exist")
				}
				f.RecoveryKeyFile = cmp.Or(f.RecoveryKeyFile, path+".key")
				return f.Backup(ctx, path)
			}),
		},
		{
			Name: "restart", Usage: "restart a component on each node that runs it, one node at a time", ArgsUsage: "COMPONENT",
			Description: "COMPONENT is one that `keelson restart` takes, or " + fleet.Supervisor + ".",
			Flags:       flags(limitFlag(), timeoutFlag(), cmdutil.SwitchFlag("force", "do not wait for the other servers")),
			Action: p.following(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, _ *spec.File) error {
				if c.NArg() != 1 {
					return cmdutil.Usagef(c, "give one argument: a component, such as kubelet")
				}
				return f.Restart(ctx, c.Args().First())
			}),
		},
		{
			Name: "reset", Usage: "delete the cluster, and take Keelson off all hosts",
			Description: "To reset some hosts only, mark them `reset: true` and apply.",
			Flags: flags(timeoutFlag(), cmdutil.YesFlag(), cmdutil.SwitchFlag("force", "go on without hosts that do not answer"),
				cmdutil.SwitchFlag("dry-run", "show what would be done, and change nothing"),
				cmdutil.SwitchFlag("purge", "delete /etc/keelson, volumes, snapshots, image archives, manifests and audit logs too")),
			Action: p.following(func(ctx context.Context, c *cli.Context, f *fleet.Fleet, file *spec.File) error {
				if f.DryRun {
					return f.Reset(ctx)
				} else if err := p.Confirm(c, fmt.Sprintf("deletes the cluster %s, with all its data, from %d hosts", file.Name, len(file.Hosts))); err != nil {
					return err
				}
				return f.Reset(ctx)
			}),
		},
	}
}

const describes = "the `FILE` that describes the cluster, or - for standard input"

func fileFlag(usage string) cli.Flag {
	return &cli.StringFlag{Name: "file", Aliases: []string{"f"}, Value: "cluster.yaml", Usage: usage}
}

func flags(more ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{fileFlag(describes)},
		append(more, acceptFlag(), cmdutil.OutputFlag())...)
}

func acceptFlag() cli.Flag {
	return cmdutil.SwitchFlag("accept-new-host-keys", "trust and record the key of a host that is not known yet")
}

func limitFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "limit", Usage: "work only on this `HOST`, by its name or address"}
}

func timeoutFlag() cli.Flag {
	return &cli.DurationFlag{
		Name: "timeout", Value: 10 * time.Minute, Usage: "the limit of each wait for a node, and of each hook",
		Action: func(c *cli.Context, limit time.Duration) error {
			if limit < time.Second {
				return cmdutil.Usagef(c, "--timeout must be a time such as 10m")
			}
			return nil
		},
	}
}
