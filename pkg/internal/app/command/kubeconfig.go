package command

import (
	"cmp"
	"net/netip"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func (a *app) kubeconfigCommand() *cli.Command {
	return &cli.Command{
		Name: "kubeconfig", Usage: "print a short-lived kubeconfig for a user", ArgsUsage: "USER", Before: oneArgument("the user's name"),
		Description: "The user has the rights that RBAC gives that name and those groups. The group " + render.AdminGroup + " has all rights, and keelson:viewers may only read.\n" +
			"Kubernetes cannot revoke a certificate, so keep its life short.",
		Flags: nodeFlags(
			&cli.StringSliceFlag{Name: "group", Usage: "a `GROUP` of the user's"},
			&cli.StringFlag{Name: "ttl", Value: "8h", Usage: "how long it lasts: a `TIME` from 1m to 30d"},
			&cli.StringFlag{Name: "api", Usage: "`URL` of the API", DefaultText: "vip.address, or this server's address"}),
		Action: a.asAdmin(a.printKubeconfig),
	}
}

func (a *app) printKubeconfig(c *cli.Context, on admin) error {
	user := pki.Identity{Authority: pki.ClusterCA, CommonName: c.Args().First(), Groups: c.StringSlice("group"), Client: true}
	if err := checkIdentity(c, user.CommonName, user.Groups); err != nil {
		return err
	}
	lifetime := config.Duration(c.String("ttl"))
	if lifetime < time.Minute || lifetime > config.Duration("30d") {
		return cmdutil.Usagef(c, "--ttl must be a time from 1m to 30d")
	}
	address, err := netip.ParseAddr(nodestate.LoadView(on.Layout).Settings["vip.address"])
	if err != nil {
		address = on.Record.Address
	}
	server := cmp.Or(c.String("api"), layout.URL(address, layout.APIPort))
	if parsed, err := url.Parse(server); err != nil || parsed.Scheme != "https" || parsed.Host == "" {
		return cmdutil.Usagef(c, "--api must be a URL such as https://api.example.com:6443")
	}
	content, err := pki.EnsureKubeconfig(on.Secrets.On(pki.Terms{Lifetime: lifetime}), user, server, nil, time.Now())
	if err == nil {
		_, err = a.stdout.Write(content)
	}
	return err
}

func checkIdentity(c *cli.Context, user string, groups []string) error {
	for i, name := range append([]string{user}, groups...) {
		if name == "" || len(name) > 256 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return cmdutil.Usagef(c, "%.70q is no name for a user or group; use 1 to 256 printable characters", name)
		} else if strings.HasPrefix(name, "system:") || strings.HasPrefix(name, "keelson:") && (i == 0 || name != render.ViewerGroup) {
			return cmdutil.Usagef(c, "%s is a name of the cluster's own; for an administrator, pass --group %s", name, render.AdminGroup)
		}
	}
	return nil
}
