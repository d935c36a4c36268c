package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func (a *app) nodeCommand() *cli.Command {
	return &cli.Command{Name: "node", Usage: "list the cluster's nodes, or act on one", Subcommands: []*cli.Command{
		{Name: "list", Usage: "list the nodes, with each server's place in etcd", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.listNodes)},
		{
			Name: "remove", Usage: "drain a node, take it out of etcd and lock it out for good", ArgsUsage: "NAME", Before: oneArgument("the node's name"),
			Description: "The node need not be running. If it is, it stops by itself. To use its host again, run `keelson reset` there.",
			Flags: nodeFlags(cmdutil.YesFlag(),
				&cli.DurationFlag{Name: "timeout", Value: 5 * time.Minute, Usage: "how long the drain may take"},
				&cli.BoolFlag{Name: "force", Usage: "go on if the drain fails, or the node has the data of claims; the quorum is never put at risk", DisableDefaultText: true}),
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
		rows := [][]string{{"NAME", "ROLE", "STATUS", "ADDRESS", "KUBELET", "ETCD"}}
		for _, entry := range entries {
			status, member := entry.Status, ""
			if entry.Cordoned {
				status += ", cordoned"
			}
			if entry.Etcd != nil {
				member = strings.TrimSuffix(entry.Etcd.Role+", "+entry.Etcd.Detail, ", ")
			}
			rows = append(rows, []string{entry.Name, string(entry.Role), status, clusterinfo.Join(entry.Addresses), entry.Kubelet, member})
		}
		a.table(rows)
	})
}

func (a *app) removeNode(c *cli.Context, on admin) error {
	if c.Duration("timeout") <= 0 {
		return cmdutil.Usagef(c, "--timeout must be a time such as 2m")
	}
	var removed store.Node
	if err := on.Remove(c.Context, members.Removal{
		Name: c.Args().First(), DrainTimeout: c.Duration("timeout"), Force: c.Bool("force"), Strand: c.Bool("force"), Logf: a.progressf,
		Confirm: func(node store.Node, stranded []string) error {
			if removed = node; len(stranded) > 0 {
				a.progressf("warning: the data of these claims stays on %s, and their pods can run nowhere else: %s", node.Name, strings.Join(stranded, ", "))
			}
			return a.confirm(c, fmt.Sprintf("removes the %s %s for good, and deletes its pods and their emptyDir volumes", node.Role, node.Name))
		},
	}); err != nil {
		return err
	}
	a.progressf("%s is removed. To use its host again, run `keelson reset` there.", removed.Name)
	if removed.Role == clusterinfo.Server {
		a.progressf("Its admin.conf and super-admin.conf, and every copy of them, no longer work. Until the reset, its disk holds the cluster's CA keys and snapshots.")
	}
	return nil
}
