package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

const (
	defaultTokenLifetime = 24 * time.Hour
	maxDescription       = 200
)

func (a *app) tokenCommand() *cli.Command {
	printInstall := func() cli.Flag {
		return &cli.BoolFlag{Name: "print-install", Usage: "print a command that installs Keelson on a blank host and joins it, instead of the token", DisableDefaultText: true}
	}
	return &cli.Command{Name: "token", Usage: "manage the tokens that let nodes join", Subcommands: []*cli.Command{
		{
			Name: "create", Usage: "create a token, and print it",
			Flags: nodeFlags(
				&cli.StringFlag{Name: "role", Value: string(clusterinfo.Agent), Usage: "what it admits: agent for any number of agents, or server for one server"},
				&cli.DurationFlag{Name: "ttl", Value: defaultTokenLifetime, Usage: "how long it lasts; 0 is for ever"},
				&cli.StringFlag{Name: "description", Usage: "`TEXT` for the list of tokens"}, printInstall()),
			Before: func(c *cli.Context) error {
				switch role, text := clusterinfo.Role(c.String("role")), c.String("description"); {
				case !role.Valid():
					return cmdutil.Usagef(c, "unknown role %q; use agent or server", role)
				case c.Duration("ttl") < 0:
					return cmdutil.Usagef(c, "--ttl is negative; give a time such as 2h, or 0 for no end")
				case len(text) > maxDescription || strings.ContainsFunc(text, unicode.IsControl):
					return cmdutil.Usagef(c, "--description takes one line of at most %d bytes", maxDescription)
				}
				return nil
			},
			Action: a.asAdmin(func(c *cli.Context, on admin) error {
				return a.issue(c, on, func(*store.Contents) (store.Token, time.Duration, error) {
					return store.Token{Role: clusterinfo.Role(c.String("role")), Description: c.String("description")}, c.Duration("ttl"), nil
				})
			}),
		},
		{Name: "list", Usage: "list the tokens, without their secrets", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.listTokens)},
		{
			Name: "revoke", Usage: "revoke a token; nodes that joined with it stay in the cluster", ArgsUsage: "ID", Flags: nodeFlags(), Before: oneArgument("the token's id"),
			Action: a.asAdmin(func(c *cli.Context, on admin) error {
				var revoked store.Token
				if err := on.Update(c.Context, func(contents *store.Contents) (err error) {
					revoked, err = contents.Revoke(tokenID(c))
					return err
				}); err != nil {
					return err
				}
				if revoked.Chosen() {
					awaitRemembered(c.Context, on, revoked.ID)
				}
				a.progressf("The token is revoked.")
				return nil
			}),
		},
		{
			Name: "rotate", Usage: "revoke a token, and print a new one of the same role and lifetime", ArgsUsage: "ID",
			Flags: nodeFlags(printInstall()), Before: oneArgument("the token's id"),
			Action: a.asAdmin(func(c *cli.Context, on admin) error {
				return a.issue(c, on, func(contents *store.Contents) (store.Token, time.Duration, error) {
					old, err := contents.Revoke(tokenID(c))
					if err == nil && old.Chosen() {
						err = errors.New("that token was chosen in a config; change it on every server that has it, and reload them")
					}
					return old, max(0, old.Expires.Sub(old.Created)), err
				})
			}),
		},
	}}
}

// awaitRemembered waits until the supervisor has written the revocation to disk, so that an immediate restore keeps the revocation.
func awaitRemembered(ctx context.Context, on admin, id string) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		return slices.Contains(nodestate.LoadView(on.Layout).RevokedTokens, id) || !control.At(on.Layout).Supervised(), nil
	})
}

func oneArgument(what string) cli.BeforeFunc {
	return func(c *cli.Context) error {
		if c.NArg() != 1 {
			return cmdutil.Usagef(c, "give one argument: %s", what)
		}
		return nil
	}
}

// tokenID returns the token id that the argument names. It also accepts a whole generated token, because a user who has leaked a token
// has that at hand.
func tokenID(c *cli.Context) string {
	if whole, err := token.Parse(c.Args().First()); err == nil && !whole.Chosen() {
		credential, _ := whole.Credential(whole.Pin) // fails only for a token that the user chose
		return credential.ID
	}
	return c.Args().First()
}

// issue stores and prints a new token. like returns the lifetime, and a token whose role and description are copied.
func (a *app) issue(c *cli.Context, on admin, like func(*store.Contents) (store.Token, time.Duration, error)) error {
	format := token.Token.Text
	if c.Bool("print-install") {
		key, keyErr := nodestate.LoadNodeKey(on.Layout, on.Record)
		checksum, err := payload.Checksum(launcher.Path(on.Layout, launcher.Base(on.Layout).Build))
		if err := cmp.Or(keyErr, err); err != nil {
			return err
		}
		format = func(t token.Token) string { return nodeapi.InstallLine(on.Record.Address, key, checksum, t) }
	}
	var made token.Token
	if err := on.Update(c.Context, func(contents *store.Contents) error {
		model, lifetime, err := like(contents)
		if err != nil {
			return err
		}
		made = token.New(model.Role, token.Pin(on.Secrets.CA()))
		credential, err := made.Credential(made.Pin)
		contents.Tokens[credential.ID] = store.NewToken(credential, model.Role, model.Description, time.Now(), lifetime)
		return err
	}); err != nil {
		return err
	}
	fmt.Fprintln(a.stdout, format(made))
	return nil
}

func (a *app) listTokens(c *cli.Context, on admin) error {
	contents, err := on.Read(c.Context)
	if err != nil {
		return err
	}
	type listed struct {
		ID          string    `json:"id"`
		Role        string    `json:"role"`
		State       string    `json:"state"`
		Created     time.Time `json:"created"`
		Expires     time.Time `json:"expires,omitzero"`
		Description string    `json:"description,omitempty"`
	}
	tokens, rows := []listed{}, [][]string{{"ID", "ROLE", "STATE", "EXPIRES", "DESCRIPTION"}}
	for _, t := range slices.SortedFunc(maps.Values(contents.Tokens), func(a, b store.Token) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	}) {
		entry, expires := listed{t.ID, cmp.Or(string(t.Role), "any"), t.State(time.Now()), t.Created, t.Expires, t.Description}, "never"
		if !t.Expires.IsZero() {
			expires = t.Expires.Format(time.RFC3339)
		}
		if _, used := contents.UsedBy(t); used && entry.State == "valid" {
			entry.State = "used"
		}
		tokens, rows = append(tokens, entry), append(rows, []string{entry.ID, entry.Role, entry.State, expires, entry.Description})
	}
	return a.print(c, tokens, func() { a.table(rows) })
}
