package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func (a *app) configCommand() *cli.Command {
	load := func(c *cli.Context) (*config.Loaded, error) {
		sources := a.sources(c, roleOf(c))
		if c.NArg() > 1 || c.NArg() == 1 && sources.Path != "" {
			return nil, cmdutil.Usagef(c, "name one config file")
		} else if c.NArg() == 1 {
			sources.Path = c.Args().First()
		}
		loaded, err := config.Load(sources)
		if err == nil {
			a.warnOf(loaded)
		}
		return loaded, err
	}
	return &cli.Command{Name: "config", Usage: "validate, show or convert the configuration", Subcommands: []*cli.Command{
		{
			Name: "validate", Usage: "check the config file, its drop-ins, the environment, flags and registries.yaml", ArgsUsage: "[FILE]", Flags: configFlags(),
			Action: func(c *cli.Context) error {
				_, err := load(c)
				if err == nil {
					fmt.Fprintln(a.stdout, "The configuration is valid.")
				}
				return err
			},
		},
		{
			Name: "show", Usage: "print every setting and where it comes from", ArgsUsage: "[FILE]", Flags: append(configFlags(), cmdutil.OutputFlag()),
			Action: func(c *cli.Context) error {
				loaded, err := load(c)
				if err != nil {
					return err
				}
				if c.NArg() == 0 {
					loaded = overNodeSettings(loaded)
				}
				beside := loaded.BesideSpec()
				return a.print(c, append(loaded.Settings(), beside...), func() {
					fmt.Fprintf(a.stdout, "%s", loaded.YAML())
					for _, setting := range beside {
						value := "not shown"
						if !setting.Hidden {
							value = fmt.Sprint(setting.Value)
						}
						fmt.Fprintf(a.stdout, "# %s: %s # %s\n", setting.Key, value, setting.Source)
					}
					if len(a.ConfigDefaults) > 0 {
						a.progressf("Unless the config sets them, a new cluster of %s gets %s", a.Name, a.defaults())
					}
				})
			},
		},
		{
			Name: "convert", Usage: "convert a k3s or RKE2 config.yaml, and say what you must decide", ArgsUsage: "FILE",
			Description: "It reads FILE's drop-ins too. The result is always valid; the exit code is 1 if it does not mean all that FILE does.\n" +
				"It holds FILE's tokens, so save it with mode 0600.",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "from", Usage: "k3s or rke2, whose defaults differ", DefaultText: "by the file's path and keys"},
				roleFlag("server, or either if the file has the key server"),
			},
			Action: a.convertConfig,
		},
		{
			Name: "schema", Usage: "print the config file's JSON Schema, for an editor",
			Action: func(*cli.Context) error {
				_, err := fmt.Fprint(a.stdout, config.Schema)
				return err
			},
		},
	}}
}

// overNodeSettings adds the NodeSettings that the node on this host runs with.
func overNodeSettings(loaded *config.Loaded) *config.Loaded {
	return loaded.Over(trial.Open(layout.New(loaded.Spec.DataDir).LastGood).NodeSettings())
}

func (a *app) convertConfig(c *cli.Context) error {
	sources, from := a.plainSources(clusterinfo.Server), strings.ToLower(c.String("from"))
	if sources.Path = c.Args().First(); c.NArg() != 1 {
		return cmdutil.Usagef(c, "name one file, such as /etc/rancher/k3s/config.yaml")
	} else if from != "" && from != config.K3s && from != config.RKE2 {
		return cmdutil.Usagef(c, "cannot convert from %q; use k3s or rke2", from)
	}
	converted, err := config.Convert(sources, from, clusterinfo.Role(c.String("role")))
	if err != nil {
		return err
	} else if _, err := a.stdout.Write(converted.YAML); err != nil {
		return err
	}
	return converted.Report(a.stderr)
}

func (a *app) warnOf(loaded *config.Loaded) {
	for _, warning := range loaded.Warnings {
		a.progressf("warning: %s", warning)
	}
}

func configFileFlag() cli.Flag {
	return &cli.StringFlag{Name: "config", Usage: "config `FILE`", DefaultText: config.DefaultPath}
}

// configFlags are for commands that look at what a server or an agent would do with the same flags.
func configFlags() []cli.Flag {
	return append(configFlagsOf(clusterinfo.Server), roleFlag("that of this host's node, or server"))
}

func roleFlag(byDefault string) cli.Flag {
	return &cli.StringFlag{
		Name: "role", Usage: "server or agent", DefaultText: byDefault,
		Action: func(c *cli.Context, role string) error {
			if !clusterinfo.Role(role).Valid() {
				return cmdutil.Usagef(c, "unknown role %q; use server or agent", role)
			}
			return nil
		},
	}
}

// roleOf returns the role for a command with configFlags.
func roleOf(c *cli.Context) clusterinfo.Role {
	return cmp.Or(clusterinfo.Role(c.String("role")), nodestate.Installed(installed()).Role, clusterinfo.Server)
}

// configFlagsOf returns --config and a flag for every config key that a role has.
func configFlagsOf(role clusterinfo.Role) []cli.Flag {
	flags := []cli.Flag{configFileFlag()}
	for _, key := range config.Flags() {
		if role == clusterinfo.Server || !key.ServerOnly {
			// Every flag is a list here, because the config package parses the values as they were typed.
			flags = append(flags, &keyFlag{cli.StringSliceFlag{Name: key.Name, Usage: key.Usage, KeepSpace: true}})
		}
	}
	return flags
}

// keyFlag is a list flag that help shows as a single-value flag.
type keyFlag struct{ cli.StringSliceFlag }

func (f *keyFlag) String() string { return (&cli.StringFlag{Name: f.Name, Usage: f.Usage}).String() }

func (a *app) sources(c *cli.Context, role clusterinfo.Role) config.Sources {
	sources := a.plainSources(role)
	sources.Path, sources.Env = c.String("config"), os.Environ()
	for _, key := range config.Flags() {
		if c.IsSet(key.Name) {
			sources.Flags[key.Name] = c.StringSlice(key.Name)
		}
	}
	return sources
}

// plainSources returns the default config files as the only sources, without flags or environment variables.
func (a *app) plainSources(role clusterinfo.Role) config.Sources {
	sources := config.Sources{Flags: map[string][]string{}, Agent: role == clusterinfo.Agent, UsualDropIns: !facts.HasOtherContainerd()}
	sources.Names = a.names()
	sources.Components = config.Components{Flags: a.Flags, Mounted: func(program string, spec v1.Spec) []string {
		return render.Mounted(program, spec, a.Profiles)
	}}
	sources.CheckStack = func(name string, given v1.Stack) error {
		if i := slices.Index(sources.Stacks, name); i >= 0 {
			return render.CheckStack(a.Stacks[i], given)
		} else if len(given.Values) > 0 {
			return errors.New("it takes no values; change its objects with patches")
		}
		return nil
	}
	return sources
}

// installed returns the layout of the node on this host. It does not read the config, so that a node with a broken config can still be
// inspected and stopped.
func installed() layout.Layout {
	l := layout.New(config.DefaultDataDir)
	if dir := nodestate.InstalledDataDir(l); dir != "" {
		return layout.New(dir)
	}
	return l
}

// nodeFlags are for commands that act on the installed node. Without these flags, such a command finds the node by itself.
func nodeFlags(more ...cli.Flag) []cli.Flag {
	return append(more, configFileFlag(), &keyFlag{cli.StringSliceFlag{
		Name: "data-dir", Usage: "data `DIR` of the node, if it cannot be found", KeepSpace: true,
	}})
}

// nodeLayout returns the layout for a command with nodeFlags.
func (a *app) nodeLayout(c *cli.Context) (layout.Layout, error) {
	l := installed()
	told := c.IsSet("config") || c.IsSet("data-dir")
	if !told && nodestate.HasData(l) {
		return l, nil
	}
	loaded, err := config.Load(a.sources(c, clusterinfo.Server))
	if rest := config.Rest(err); rest != nil {
		loaded, err = rest, nil // the faults have nothing to do with the data directory
	}
	if err != nil && told {
		return l, err
	} else if err != nil || loaded.Origin("dataDir") == "default" {
		return l, nil
	}
	if dir := nodestate.InstalledDataDir(l); dir != "" && dir != loaded.Spec.DataDir {
		return l, cmdutil.Usagef(c, "the node on this host has its data in %s, not in %s", dir, loaded.Spec.DataDir)
	}
	return layout.New(loaded.Spec.DataDir), nil
}
