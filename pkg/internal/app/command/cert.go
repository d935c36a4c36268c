package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
)

func (a *app) certCommand() *cli.Command {
	return &cli.Command{Name: "cert", Usage: "check or replace this node's certificates", Subcommands: []*cli.Command{
		{Name: "check", Usage: "list this node's certificates; exit 1 if one is invalid or overdue", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.onNode(a.checkCertificates)},
		{
			Name: "rotate", Usage: "replace this node's certificates and their keys now; the CAs stay",
			Description: "The node's components restart, on one server at a time. Containers keep running. The old certificates stay valid until they expire.",
			Flags:       nodeFlags(timeoutFlag(10 * time.Minute)), Action: a.onNode(a.rotateCertificates),
		},
	}}
}

func (a *app) checkCertificates(_ context.Context, c *cli.Context, on local) error {
	result := struct {
		Certificates []nodestate.Certificate `json:"certificates"`
		Problems     health.Problems         `json:"problems"`
	}{nodestate.Certificates(on.layout), health.Problems{}}
	if len(result.Certificates) == 0 {
		return fmt.Errorf("there are no certificates in %s; the node's next start makes them", on.layout.PKIDir)
	}
	rows := [][]string{{"FILE", "SUBJECT", "EXPIRES", "RENEWS"}}
	for _, certificate := range result.Certificates {
		renews := "never"
		if !certificate.Authority {
			renews = certificate.Renews.Format(time.RFC3339)
		}
		rows = append(rows, []string{certificate.Path, certificate.Subject, certificate.Expires.Format(time.RFC3339), renews})
		result.Problems = append(result.Problems, certificate.Problem(time.Now())...)
	}
	if err := a.print(c, result, func() {
		a.table(rows)
		for _, problem := range result.Problems {
			fmt.Fprintln(a.stdout, problem)
		}
	}); err != nil || len(result.Problems) == 0 {
		return err
	}
	return cmdutil.ErrExitCode{Code: 1}
}

func (a *app) rotateCertificates(ctx context.Context, c *cli.Context, on local) error {
	l, before := on.layout, nodestate.Certificates(on.layout)
	caller := a.caller(c, l)
	if !caller.Supervised() {
		a.progressf("The supervisor is not running. Its next start replaces the certificates.")
		return caller.RotateCertificates(ctx)
	}
	if err := caller.Await(ctx, caller.RotateCertificates, func() bool { return !nodestate.RotationRequested(l) }); err != nil {
		return err
	}
	replaced := slices.DeleteFunc(nodestate.Certificates(l), func(now nodestate.Certificate) bool { return slices.Contains(before, now) })
	if len(replaced) == 0 {
		return errors.New("no server has signed new certificates, so the old ones stay; see `keelson status` on a server")
	}
	fmt.Fprintf(a.stdout, "%d certificates are replaced.\n", len(replaced))
	return nil
}
