package command

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote/job"
)

// This file says which commands a node runs for another host, and sends them there.

// where says which node a command from another host runs on.
type where int

const (
	// namedNode needs --node.
	namedNode where = iota
	// anyServer takes --node, and otherwise picks a server.
	anyServer
	// clusterOrNode is anyServer with --cluster, and otherwise namedNode.
	clusterOrNode
)

// remoteCommand is the terms on which a node runs a command for another host.
type remoteCommand struct {
	tier  operation.Tier
	where where
	// flags lists the flags that it takes. None may name a file or an address for the node to use, unless the tier is destructive.
	flags string
	// tool is its name in RBAC, if that is not its words with an underscore between them.
	tool string
	// uploads is set if its arguments may be files of the caller's. downloads names the flag for a new file of the caller's.
	uploads   bool
	downloads string
}

func remoteCommands() map[string]remoteCommand {
	const read, operate, destructive = operation.Read, operation.Operate, operation.Destructive
	return map[string]remoteCommand{
		"status":   {tier: read, flags: "wait timeout output"},
		"logs":     {tier: read, flags: "follow lines"},
		"diagnose": {tier: read, flags: "output archive", downloads: "archive"},
		"audit":    {tier: read, flags: "output only"},
		"restart":  {tier: operate, flags: "timeout"},
		"reload":   {tier: operate, flags: "timeout"},
		// Extra arguments and the values of stacks may be secret.
		"config show": {tier: operate, flags: "output"},
		"cert check":  {tier: read, flags: "output"},
		"cert rotate": {tier: operate, flags: "timeout"},

		"image list":   {tier: read, flags: "output"},
		"image check":  {tier: operate, flags: "output timeout"},
		"image import": {tier: destructive, uploads: true},
		"image rm":     {tier: destructive, flags: "yes"},
		"image prune":  {tier: destructive, flags: "yes"},

		"node list":      {tier: read, where: anyServer, flags: "output"},
		"node remove":    {tier: destructive, where: anyServer, flags: "yes timeout force"},
		"stack list":     {tier: read, where: anyServer, flags: "output"},
		"secrets status": {tier: read, where: anyServer, flags: "output"},
		"secrets rotate": {tier: operate, where: anyServer, flags: "timeout"},

		"token list":   {tier: read, where: anyServer, flags: "output"},
		"token revoke": {tier: operate, where: anyServer},
		// Whoever can join a node can read Secrets.
		"token create": {tier: destructive, where: anyServer, flags: "role ttl description print-install"},
		"token rotate": {tier: destructive, where: anyServer, flags: "print-install"},

		"snapshot list": {tier: read, where: anyServer, flags: "output"},
		// With --file it is destructive, because the caller gets the snapshot.
		"snapshot save":    {tier: operate, where: anyServer, flags: "output file", downloads: "file"},
		"snapshot verify":  {tier: operate, flags: "output", uploads: true},
		"snapshot prune":   {tier: destructive, flags: "yes keep manual"},
		"snapshot restore": {tier: destructive, flags: "yes timeout", uploads: true},
		"snapshot confirm": {tier: destructive, where: anyServer, flags: "yes"},

		"upgrade": {
			tier: destructive, where: clusterOrNode, tool: "upgrade_start", uploads: true,
			flags: "yes timeout sha256 dry-run no-snapshot cluster batch drain drain-timeout commit",
		},
		"rollback":       {tier: destructive, where: clusterOrNode, tool: "upgrade_rollback", flags: "yes timeout cluster"},
		"upgrade status": {tier: read, where: anyServer, flags: "output"},
		"upgrade abort":  {tier: operate, where: anyServer, flags: "timeout"},
		"upgrade resume": {tier: destructive, where: anyServer, flags: "timeout"},
		"upgrade commit": {tier: destructive, where: anyServer, flags: "yes timeout no-snapshot"},

		"repair quota":      {tier: operate, where: anyServer},
		"repair etcd":       {tier: destructive, flags: "yes timeout from"},
		"repair containerd": {tier: destructive, flags: "yes timeout"},
		"repair cancel":     {tier: destructive},
	}
}

// remoteTerms returns the terms of the command with a path such as "token list". A distribution's operation on a host has the terms
// of its tier. What a distribution has put in the place of the engine's command does not inherit that command's terms.
func (a *app) remoteTerms(path string, command *cli.Command) (terms remoteCommand, offered bool) {
	for _, op := range a.operations {
		if op.Set+" "+op.Name == path {
			return remoteCommand{tier: op.Tier, flags: strings.ReplaceAll(strings.Join(cmdutil.FlagNames(command.Flags), " "), "--", "")},
				op.OnHost && !slices.ContainsFunc(op.Fields, func(f operation.Field) bool { return f.Flag == "node" || f.Flag == "context" })
		}
	}
	terms, offered = remoteCommands()[path]
	return terms, offered && !command.SkipFlagParsing
}

// offerRemotely gives those commands the flags that send them to another host.
func (a *app) offerRemotely(commands []*cli.Command, parents ...string) {
	for _, command := range commands {
		path := append(slices.Clone(parents), command.Name)
		a.offerRemotely(command.Subcommands, path...)
		terms, offered := a.remoteTerms(strings.Join(path, " "), command)
		if !offered {
			continue
		}
		here := command.Action
		command.Flags = append(slices.Clip(command.Flags), remotecmd.Flags()...)
		command.Action = func(c *cli.Context) error {
			target, words, err := remotecmd.Split(a.words)
			implied := terms.where == anyServer || terms.where == clusterOrNode && c.Bool("cluster")
			switch {
			case err != nil:
				return err
			case command.Name == "status" && c.Bool("cluster"):
				return here(c)
			case target == (remotecmd.Target{}) && (!implied || !isLaptop() || slices.ContainsFunc(c.LocalFlagNames(), terms.refuses(command))):
				return here(c)
			}
			config, err := target.Config(installed().AdminConf)
			if err != nil {
				return err
			}
			return cmdutil.Interruptible(func(ctx context.Context, _ *cli.Context) error {
				return remotecmd.Run(ctx, a.terminal(), config, target.Node, words)
			})(c)
		}
	}
}

// isLaptop reports whether this host has a kubeconfig, and nothing of a node that a command could mean instead.
func isLaptop() bool {
	for _, path := range []string{installed().DataDir, config.DefaultPath} {
		if _, err := os.Lstat(path); !os.IsNotExist(err) {
			return false
		}
	}
	return remotecmd.HasKubeconfig()
}

// jobProgram is the hidden command that runs one command for another host.
const jobProgram = "__job"

func (a *app) jobCommand() *cli.Command {
	return &cli.Command{Name: jobProgram, Hidden: true, HideHelp: true, Action: func(c *cli.Context) error {
		return job.Main(c.Context, installed(), a.planRemote, func(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
			inner := *a
			if inner.stdin, inner.stdout, inner.stderr = strings.NewReader(""), out, errOut; in != nil {
				inner.stdin = cmdutil.Distant{Reader: in}
			}
			return inner.run(ctx, append([]string{a.Name}, args...))
		})
	}}
}
