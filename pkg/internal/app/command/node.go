package command

import (
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func (a *app) nodeCommand() *cli.Command {
	return &cli.Command{Name: "node", Usage: "list, cordon, drain or remove nodes", Subcommands: []*cli.Command{
		{Name: "list", Usage: "list the nodes, and each server's role in etcd", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.listNodes)},
		{
			Name: "remove", Usage: "drain a node, take it out of etcd and lock it out for good", ArgsUsage: "NAME", Before: oneArgument("the node's name"),
			Description: "The node need not be running. If it is, it stops by itself. To use its host again, run `keelson reset` there.",
			Flags: nodeFlags(cmdutil.YesFlag(),
				&cli.DurationFlag{Name: "timeout", Value: 5 * time.Minute, Usage: "how long the drain may take"},
				&cli.BoolFlag{Name: "force", Usage: "continue if the drain fails or the node holds local volumes; the quorum is never put at risk", DisableDefaultText: true}),
			Action: a.asAdmin(a.removeNode),
		},
	}}
}

func (a *app) listNodes(c *cli.Context, on admin) error {
	entries, err := on.List(c.Context)
	if err != nil {
		return err
	}
	return a.print(c, entries, func() {
		rows := [][]string{{"NAME", "ROLE", "STATUS", "ADDRESS", "KEELSON", "KUBELET", "ETCD"}}
		for _, entry := range entries {
			status, member := entry.Status, ""
			if entry.Cordoned {
				status += ", cordoned"
			}
			if entry.Etcd != nil {
				member = strings.TrimSuffix(entry.Etcd.Role+", "+entry.Etcd.Detail, ", ")
			}
			rows = append(rows, []string{entry.Name, string(entry.Role), status, clusterinfo.Join(entry.Addresses), entry.Version, entry.Kubelet, member})
		}
		a.table(rows)
	})
}

func (a *app) removeNode(c *cli.Context, on admin) error {
	if c.Duration("timeout") <= 0 {
		return cmdutil.Usagef(c, "--timeout must be a time such as 2m")
	}
	return on.RemoveNode(c.Context, a.caller(c, on.Layout), c.Args().First(), c.Duration("timeout"), c.Bool("force"))
}
