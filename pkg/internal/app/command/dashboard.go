package command

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/ops/dashboard"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

const maxGroups = 16

func (a *app) dashboardCommand() *cli.Command {
	return &cli.Command{
		Name: "dashboard", Usage: "print a one-time link that signs a browser in to the dashboard",
		Description: "Without --user, --group or --view-only, it signs in an administrator. Otherwise RBAC decides what that user may do.",
		Flags: nodeFlags(
			&cli.StringFlag{Name: "user", Usage: "sign in as the Kubernetes user `NAME`"},
			&cli.StringSliceFlag{Name: "group", Usage: "a `GROUP` of the user's"},
			&cli.BoolFlag{Name: "view-only", Usage: "add the group " + render.ViewerGroup + ", which sees all but Secrets and changes nothing", DisableDefaultText: true},
			&cli.StringFlag{Name: "ttl", Value: "8h", Usage: "how long the sign-in lasts: a `TIME` from 1s to 30d"},
			&cli.StringFlag{Name: "url", Usage: "the `URL` at which the browser reaches a server", DefaultText: "this server's address"}),
		Action: a.asAdmin(a.printLink),
		Subcommands: []*cli.Command{
			{Name: "list", Usage: "list the sign-ins", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.listSignIns)},
			{
				Name: "revoke", Usage: "end a sign-in, and close its shells and logs", ArgsUsage: "ID", Action: a.asAdmin(a.revokeSignIns),
				Flags: nodeFlags(&cli.BoolFlag{Name: "all", Usage: "end all sign-ins", DisableDefaultText: true}),
			},
		},
	}
}

func (a *app) printLink(c *cli.Context, on admin) error {
	user, groups, lifetime := c.String("user"), c.StringSlice("group"), config.Duration(c.String("ttl"))
	switch {
	case c.NArg() > 0:
		return cmdutil.Usagef(c, "unknown command %q; use list or revoke, or none for a link", c.Args().First())
	case lifetime < time.Second || lifetime > config.Duration("30d"):
		return cmdutil.Usagef(c, "--ttl must be a time from 1s to 30d")
	case len(groups) > maxGroups:
		return cmdutil.Usagef(c, "a sign-in has at most %d groups", maxGroups)
	case c.Bool("view-only") && len(groups) > 0:
		return cmdutil.Usagef(c, "--view-only would not take away a group's rights; give one of the two")
	case c.Bool("view-only"):
		groups = []string{render.ViewerGroup}
	case !c.IsSet("user") && len(groups) == 0:
		user, groups = "dashboard-admin", []string{render.AdminGroup}
	}
	if user == "" && !c.IsSet("user") {
		user = "dashboard-user"
	}
	if err := checkIdentity(c, user, groups); err != nil {
		return err
	}
	base, fingerprint, err := dashboardAt(c, on)
	if err != nil {
		return err
	}
	var (
		made store.SignIn
		link string
	)
	if err := on.Update(c.Context, func(contents *store.Contents) (err error) {
		made, link, err = contents.Invite(user, groups, time.Now(), lifetime)
		return err
	}); err != nil {
		return err
	}
	fmt.Fprintln(a.stdout, base+dashboard.SignInRoute+"#"+link)
	a.progressf("Open it within %.0f minutes. It works once, and signs in %s until %s. Its id is %s.",
		store.LinkLifetime.Minutes(), user, made.Expires.Local().Format("2006-01-02 15:04 MST"), made.ID)
	if fingerprint != "" {
		a.progressf("If the browser warns of the certificate, check that its SHA-256 is\n  %s", fingerprint)
	}
	return nil
}

// dashboardAt returns the dashboard's URL and its certificate's fingerprint. It returns no fingerprint for a URL that the user gives,
// because that URL may lead to another server.
func dashboardAt(c *cli.Context, on admin) (base, fingerprint string, err error) {
	if c.IsSet("url") {
		given, err := url.Parse(c.String("url"))
		if err != nil || given.Scheme != "https" || given.Host == "" || strings.Trim(given.Path, "/") != "" {
			return "", "", cmdutil.Usagef(c, "--url must be one such as https://localhost:9348")
		}
		return "https://" + given.Host, "", nil
	}
	status, err := control.At(on.Layout).Status(c.Context)
	if err != nil {
		return "", "", err
	} else if status.Dashboard == nil {
		return "", "", errors.New("this server does not serve the dashboard: it is not running, has operator: false or dashboard.address: off, " +
			"or `keelson status` says why; --url names another server")
	}
	text, err := config.ReadText(status.Dashboard.Certificate)
	if err != nil {
		return "", "", err
	}
	certificate, err := pki.ParseCertificate([]byte(text))
	if err != nil {
		return "", "", fmt.Errorf("%s: %w", status.Dashboard.Certificate, err)
	}
	return status.Dashboard.URL, fmt.Sprintf("%x", sha256.Sum256(certificate.Raw)), nil
}

func (a *app) listSignIns(c *cli.Context, on admin) error {
	contents, err := on.Read(c.Context)
	if err != nil {
		return err
	}
	type listed struct {
		ID      string    `json:"id"`
		User    string    `json:"user"`
		Groups  []string  `json:"groups"`
		State   string    `json:"state"`
		Created time.Time `json:"created"`
		Expires time.Time `json:"expires"`
	}
	all, rows := []listed{}, [][]string{{"ID", "USER", "GROUPS", "STATE", "EXPIRES"}}
	for _, s := range slices.SortedFunc(maps.Values(contents.SignIns), func(a, b store.SignIn) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	}) {
		entry := listed{s.ID, s.User, append([]string{}, s.Groups...), contents.SignInState(s, time.Now()), s.Created, s.Expires}
		all, rows = append(all, entry), append(rows, []string{s.ID, s.User, strings.Join(s.Groups, ","), entry.State, s.Expires.Format(time.RFC3339)})
	}
	return a.print(c, all, func() { a.table(rows) })
}

func (a *app) revokeSignIns(c *cli.Context, on admin) error {
	if c.NArg() > 1 || c.Bool("all") == (c.NArg() == 1) {
		return cmdutil.Usagef(c, "give one sign-in's id, or --all")
	}
	ids := c.Args().Slice()
	if err := on.Update(c.Context, func(contents *store.Contents) (err error) {
		if c.Bool("all") {
			ids = slices.Collect(maps.Keys(contents.SignIns))
		}
		for _, id := range ids {
			err = errors.Join(err, contents.SignOut(id))
		}
		return err
	}); err != nil {
		return err
	}
	a.progressf("Revoked: %d.", len(ids))
	return nil
}
