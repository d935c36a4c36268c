package command

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/urfave/cli/v2"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote"
)

func (a *app) mcpCommand() *cli.Command {
	tiers := operation.TierNames()
	return &cli.Command{
		Name: "mcp", Usage: "offer the operations as Model Context Protocol tools, on standard input and output",
		Flags: []cli.Flag{
			kubeconfigFlag(), &cli.StringFlag{Name: "node", Usage: "also offer the operations on a host, and run them on the node of this `NAME`"},
			&cli.StringFlag{Name: "allow", Value: tiers[0], Usage: "the highest `TIER` to offer: " + strings.Join(tiers, ", ")},
		},
		Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
			i := slices.Index(tiers, c.String("allow"))
			if i < 0 {
				return cmdutil.Usagef(c, "unknown tier %q; use one of: %s", c.String("allow"), strings.Join(tiers, ", "))
			} else if c.IsSet("node") && c.String("node") == "" { // as with an unset shell variable, which must not mean this host
				return cmdutil.Usagef(c, "--node needs a value")
			}
			offered, err := a.allOperations()
			if err != nil {
				return err
			}
			// Offer operations on the host only if no kubeconfig is named. A kubeconfig limits what the client may do, and such an
			// operation would bypass that limit.
			here := nodestate.Installed(installed())
			onHost := c.String("kubeconfig") == "" && os.Getenv("KUBECONFIG") == "" && os.Geteuid() == 0 && here.Role != ""
			onAgent := onHost && here.Role == clusterinfo.Agent
			if c.String("node") != "" {
				if offered, err = onOtherNode(c, offered); err != nil {
					return err
				}
				onHost, onAgent = true, false // RBAC decides there
			}
			offered = slices.DeleteFunc(offered, func(op operation.Operation) bool { return op.OnHost && !onHost || !op.OnHost && onAgent })
			var api kubernetes.Interface
			if !onAgent {
				if api, err = connect(c.String("kubeconfig")); err != nil {
					return err
				}
			}
			if err := operation.NewServer(a.Name, a.Version, offered, operation.Read+operation.Tier(i), api, installed().NodeLayout).Run(ctx, new(mcp.StdioTransport)); ctx.Err() == nil {
				return err
			}
			return nil
		}),
	}
}

// onOtherNode returns the operations, with those on a host carried out by the node that --node names.
func onOtherNode(c *cli.Context, offered []operation.Operation) ([]operation.Operation, error) {
	config, err := remotecmd.Target{Kubeconfig: c.String("kubeconfig")}.Config(installed().AdminConf)
	for i, op := range offered {
		if !op.OnHost {
			continue
		}
		offered[i] = op.Elsewhere(func(ctx context.Context, input []byte) (io.ReadCloser, error) {
			output, written := io.Pipe()
			go func() { // ends with ctx, or with the command
				_, err := remote.Client{Config: config, Out: written, Err: io.Discard}.Run(ctx, c.String("node"), []string{hostOperation, op.Tool(), string(input)})
				written.CloseWithError(err)
			}()
			return output, nil
		})
	}
	return offered, err
}
