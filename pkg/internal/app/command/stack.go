package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

func (a *app) stackCommand() *cli.Command {
	const asOnDisk = "It reads the config and the manifests as they are on disk. Give it the server's flags and environment."
	return &cli.Command{Name: "stack", Usage: "list, render, compare and remove the stacks, manifests and charts", Subcommands: []*cli.Command{
		{Name: "list", Aliases: []string{"ls"}, Usage: "show the state of each stack, manifest and chart", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.listStacks},
		{
			Name: "render", Usage: "print the objects of stacks, manifests and charts, including Secrets; needs no cluster", ArgsUsage: "[NAME...]", Description: asOnDisk,
			Flags: configFlagsOf(clusterinfo.Server), Action: cmdutil.Interruptible(a.renderStacks),
		},
		{
			Name: "diff", Usage: "print what a reload would change in the cluster; exit 1 if anything would", ArgsUsage: "[NAME...]", Description: asOnDisk,
			Flags: append(configFlagsOf(clusterinfo.Server), cmdutil.OutputFlag()), Action: cmdutil.Interruptible(a.diffStacks),
		},
		{
			Name: "remove", Usage: "delete the orphaned objects of a stack, manifest, directory or chart", ArgsUsage: "NAME...",
			Description: "NAME is as `keelson stack list` shows it. For keys/KEY, that key of the cluster returns to its default.",
			Flags:       nodeFlags(cmdutil.YesFlag(), timeoutFlag(10*time.Minute)), Action: a.asAdmin(a.removeStacks),
		},
		{
			Name: "apply", Usage: "have the cluster use this server's copy of a manifest, a chart or a stack's values", ArgsUsage: "NAME...",
			Description: "Use it when `keelson status` says that this server's copy is not in use: the host had it before it joined, or another server's is newer.",
			Flags:       nodeFlags(), Action: a.asAdmin(a.applyOwn),
		},
	}}
}

func connectStacks(l layout.Layout) (*engine.Cluster, error) {
	if nodestate.Installed(l).Role != clusterinfo.Server {
		return nil, errors.New("this host is not a server of a cluster, or you are not root; run this on one, with sudo")
	}
	rest, err := clientcmd.BuildConfigFromFlags("", l.SuperAdminConf)
	if err != nil {
		return nil, err
	}
	rest.QPS = -1
	return engine.Connect(rest)
}

// withStacks renders the stacks that a config asks for, and passes them to use. On a server, unless alone is set, the
// cluster's settings and the other servers' sources count too. use gets the cluster, or the reason why it cannot be reached.
func (a *app) withStacks(ctx context.Context, c *cli.Context, alone bool, use func(inputs.Stacks, *engine.Cluster, error) error) error {
	loaded, err := config.Load(a.sources(c, clusterinfo.Server))
	if err != nil {
		return err
	}
	a.warnOf(loaded)
	build, err := a.build()
	if err != nil {
		return err
	}
	defer build.Payload.Close()
	live, away := connectStacks(layout.New(loaded.Spec.DataDir))
	if alone || away != nil {
		stacks, err := inputs.StacksOf(ctx, build, loaded)
		if err != nil {
			return err
		}
		return use(stacks, nil, away)
	}
	stored, away := live.Sources(ctx)
	if away != nil {
		a.progressf("warning: what other servers have is left out: %v", away)
	}
	gathered, err := inputs.Preview(build, clusterinfo.Server, loaded)
	if err != nil {
		return err
	}
	stacks, err := gathered.Stacks(ctx, stored)
	if err != nil {
		return err
	}
	live.LoadArchives(ctx, stacks.Units)
	return use(stacks, live, away)
}

// choose returns a function that reports whether the arguments name a unit, by the unit's name or its directory's.
func choose(c *cli.Context, names []string) (func(string) bool, error) {
	means := func(arg, name string) bool { return strings.HasPrefix(name+"/", strings.TrimSuffix(arg, "/")+"/") }
	for _, arg := range c.Args().Slice() {
		if !slices.ContainsFunc(names, func(name string) bool { return means(arg, name) }) {
			return nil, cmdutil.Usagef(c, "there is no stack %q%s; there are: %s", arg, cmdutil.DidYouMean(arg, names), strings.Join(names, ", "))
		}
	}
	return func(name string) bool {
		return c.NArg() == 0 || slices.ContainsFunc(c.Args().Slice(), func(arg string) bool { return means(arg, name) })
	}, nil
}

func unitNames(units []engine.Unit) (names []string) {
	for _, unit := range units {
		names = append(names, unit.Name)
	}
	return names
}

func (a *app) listStacks(c *cli.Context) error {
	l, err := a.nodeLayout(c)
	if err != nil {
		return err
	}
	live, err := connectStacks(l)
	if err != nil {
		return err
	}
	records, err := listed(c.Context, live, nodestate.LoadView(l))
	if err != nil {
		return err
	}
	for _, named := range a.Stacks {
		if !slices.ContainsFunc(records, func(r engine.Record) bool { return r.Name == named.Name }) {
			records = append(records, engine.Record{Name: named.Name, State: engine.Disabled})
		}
	}
	type entry struct {
		Name    string       `json:"name"`
		State   engine.State `json:"state"`
		Details []string     `json:"details"`
		Objects []engine.Ref `json:"objects"`
	}
	entries, rows := []entry{}, [][]string{{"NAME", "STATE", "OBJECTS", "DETAIL"}}
	for _, r := range records {
		entries = append(entries, entry{r.Name, r.State, append([]string{}, r.Details...), append([]engine.Ref{}, r.All()...)})
		rows = append(rows, []string{r.Name, string(r.State), strconv.Itoa(len(r.All())), strings.Join(strings.Fields(strings.Join(r.Details, "; ")), " ")})
	}
	return a.print(c, entries, func() { a.table(rows) })
}

func (a *app) renderStacks(ctx context.Context, c *cli.Context) error {
	return a.withStacks(ctx, c, false, func(stacks inputs.Stacks, _ *engine.Cluster, _ error) error {
		chosen, err := choose(c, unitNames(stacks.Units))
		if err != nil {
			return cmp.Or(errors.Join(stacks.Faults...), err) // a file that cannot be read has no stack
		}
		var all []manifest.Object
		for _, unit := range stacks.Units {
			if !chosen(unit.Name) {
				continue
			} else if unit.Disabled && c.NArg() > 0 {
				a.progressf("%s is disabled", unit.Name)
			}
			objects, err := unit.Render(ctx, stacks.Input.Base().Kubernetes)
			all, stacks.Faults = append(all, objects...), append(stacks.Faults, err)
		}
		text, err := manifest.YAML(all)
		fmt.Fprintf(a.stdout, "%s", text)
		return errors.Join(append(stacks.Faults, err)...)
	})
}

func (a *app) diffStacks(ctx context.Context, c *cli.Context) error {
	return a.withStacks(ctx, c, false, func(stacks inputs.Stacks, live *engine.Cluster, away error) error {
		if away != nil {
			return away
		}
		records, err := live.Records(ctx)
		if err != nil {
			return err
		}
		names := unitNames(stacks.Units)
		for _, record := range records {
			names = append(names, record.Name)
		}
		chosen, err := choose(c, slices.Compact(slices.Sorted(slices.Values(names))))
		if err != nil {
			return cmp.Or(errors.Join(stacks.Faults...), err) // a file that cannot be read has no stack
		}
		differences, err := live.Diff(ctx, stacks.Units, chosen)
		if err != nil {
			return err
		}
		err = a.print(c, differences, func() {
			for _, d := range differences {
				if fmt.Fprintf(a.stdout, "%s: %s %s\n", d.Stack, d.Action, d.Object); d.Detail != "" {
					fmt.Fprintln(a.stdout, indent(d.Detail))
				}
			}
		})
		if err = errors.Join(append(stacks.Faults, err)...); err == nil && len(differences) > 0 {
			return cmdutil.ErrExitCode{Code: 1}
		}
		return err
	})
}

// requiredImages lists the images that the stacks need. If --config is given, it uses only that config, which may describe another
// site.
func (a *app) requiredImages(c *cli.Context) (required []engine.Required, err error) {
	err = a.withStacks(c.Context, c, c.IsSet("config"), func(stacks inputs.Stacks, _ *engine.Cluster, _ error) error {
		required, err = engine.RequiredImages(c.Context, stacks.Input, stacks.Units)
		return errors.Join(append(stacks.Faults, err)...)
	})
	return required, err
}
