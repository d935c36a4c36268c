package remotecmd

import (
	"context"
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
)

// Names lists the first words of the commands that a node runs for another host, each with its line in the stand-alone client's help.
func Names() map[string]string {
	return map[string]string{
		"status": "show a node's health, or the cluster's", "logs": "print a component's log", "diagnose": "look for known faults on a node",
		"restart": "restart a component", "reload": "apply a node's changed config", "config": "show a node's settings, and where they come from",
		"token": "manage the tokens that let nodes join", "node": "list or remove nodes", "snapshot": "save, list and restore the cluster's data",
		"upgrade": "move a node or the cluster to another build", "rollback": "move a node or the cluster back to the build before",
		"repair": "repair etcd or containerd", "cert": "check or replace a node's certificates", "secrets": "show or rotate the key that encrypts Secrets",
		"stack": "list the stacks, manifests and charts", "image": "import, list, check and delete a node's images", "audit": "check a node against the CIS benchmark",
	}
}

// Standalone adds those commands to the commands of the stand-alone client, whose command line is words. The client knows only their
// names: a server checks the rest, and has their help. A command that the client has already keeps its meaning, unless words has the
// flag --cluster or a flag of a Target.
func Standalone(t cmdutil.Terminal, commands []*cli.Command, words []string) []*cli.Command {
	target, rest, wrong := Split(words)
	ofCluster := len(rest) > 0 && rest[0] == "status" && slices.Contains(rest, "--cluster")
	usage := Names()
	for _, name := range slices.Sorted(maps.Keys(usage)) {
		has := func(c *cli.Command) bool { return c.Name == name }
		if i := slices.IndexFunc(commands, has); i >= 0 && target == (Target{}) && wrong == nil && !ofCluster {
			commands[i].Description += "\n\nWith --node NAME it needs no fleet file and no SSH, and goes through the API: " + usage[name] + "."
			continue
		}
		command := &cli.Command{
			Name: name, Usage: usage[name], Category: "Through the API, with --kubeconfig FILE and --node NAME", SkipFlagParsing: true, HideHelp: true,
			Action: cmdutil.Interruptible(func(ctx context.Context, _ *cli.Context) error {
				if wrong != nil {
					return wrong
				}
				config, err := target.Config("")
				if err != nil {
					return err
				}
				return Run(ctx, t, config, target.Node, rest)
			}),
		}
		if name == "status" && ofCluster {
			command.SkipFlagParsing, command.HideHelp, command.Flags = false, false, append(StatusFlags(), Flags()...)
			command.Action = func(c *cli.Context) error {
				return ClusterStatus(c, t, "", func() checkup.Own { return checkup.Own{} })
			}
		}
		commands = append(slices.DeleteFunc(commands, has), command)
	}
	return commands
}
