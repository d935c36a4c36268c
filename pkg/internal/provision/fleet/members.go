package fleet

import (
	"context"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// tokenDescription marks the tokens that are a fleet's to revoke.
const tokenDescription = "keelson fleet apply"

// member is an entry of `keelson node list`.
type member struct {
	Name      string
	Addresses []string
	Status    string
	Cordoned  bool
}

func (f *Fleet) member(name string) (member, bool) {
	if i := slices.IndexFunc(f.members, func(m member) bool { return m.Name == name }); i >= 0 {
		return f.members[i], true
	}
	return member{}, false
}

// via returns the server on which the cluster's commands are run: a healthy one that stays, if there is one.
func (f *Fleet) via() *host {
	stays := func(h *host) bool { return !h.Reset }
	if servers := slices.Concat(f.where(isMember, isServer, isHealthy, stays), f.where(isMember, isServer, isHealthy),
		f.where(isMember, isServer, isRunning), f.where(isMember, isServer)); len(servers) > 0 {
		return servers[0]
	}
	return nil
}

// onCluster runs a command that may be repeated, on a server.
func (f *Fleet) onCluster(ctx context.Context, t *task, server *host, words ...string) (text string, err error) {
	err = t.persist(ctx, 10, hasFailed, func() (err error) {
		text, err = f.order(server, append([]string{"keelson"}, words...)...).text(ctx)
		return err
	})
	return text, err
}

func (f *Fleet) listMembers(ctx context.Context, server *host) error {
	return f.task(server, "list the nodes").look(func(t *task) error {
		return t.persist(ctx, 10, hasFailed, func() error { return server.ask("keelson", "node", "list", "-o", "json").decode(ctx, &f.members) })
	})
}

// reconcileMembers takes out of the cluster the nodes whose hosts are wiped or given up, and marks for joining the hosts that it does not know.
func (f *Fleet) reconcileMembers(ctx context.Context) error {
	server := f.via()
	if f.DryRun && !isRunning(server) {
		return nil
	} else if err := steps(func() error { return f.listMembers(ctx, server) }, func() error { return f.removeFormer(ctx, server) }); err != nil {
		return err
	}
	for _, h := range f.where(isKept, isMember) {
		// It was removed while it was off, or joined after the snapshot.
		if _, known := f.member(h.name); !known {
			h.record.Removed, h.owed = true, true
			if err := f.writeConfig(ctx, h); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Fleet) remove(ctx context.Context, t *task, server *host, name string, flags ...string) error {
	gone := func(err error) bool { return strings.Contains(outputOf(err), "has no node named") }
	// A drain that has failed has had its time.
	err := t.persist(ctx, 10, func(err error) bool {
		return hasFailed(err) && !gone(err) && !strings.Contains(outputOf(err), "error: drain ") && !strings.Contains(outputOf(err), "the data of these claims")
	}, func() error {
		return f.order(server, slices.Concat([]string{"keelson", "node", "remove", name, "--yes"}, flags)...).run(ctx)
	})
	if gone(err) {
		return nil
	}
	return err
}

// join takes servers one at a time, as etcd does, and agents all together.
func (f *Fleet) join(role clusterinfo.Role) func(context.Context) error {
	return func(ctx context.Context) error {
		hosts := f.where(isKept, not(isMember), func(h *host) bool { return h.Role == role })
		if len(hosts) == 0 {
			return nil
		}
		server, token := f.via(), ""
		makeToken := func() error {
			return f.task(server, "make a token").change(func(t *task) (err error) {
				token, err = f.onCluster(ctx, t, server, "token", "create", "--role", string(role), "--ttl", "2h", "--description", tokenDescription)
				return err
			})
		}
		join := func(h *host) error {
			h.found["pointer"] = ""
			return f.enter(ctx, h, "join", isServer(h) || !f.NoWait, func() error {
				if err := f.order(h, "put_token").of([]byte(token + "\n")).run(ctx); err != nil {
					return err
				}
				return f.order(h, "put_pointer").of(pointer(server, true)).run(ctx)
			})
		}
		if role == clusterinfo.Server {
			// A server's token admits one.
			return inBatches(hosts, 1, func(h *host) error { return steps(makeToken, func() error { return join(h) }) })
		}
		return steps(makeToken, func() error { return f.each(hosts, join) })
	}
}

// revokeTokens finds those of runs that were cut short too.
func (f *Fleet) revokeTokens(ctx context.Context) error {
	server := f.via()
	var tokens []struct{ ID, State, Description string }
	if err := f.task(server, "list the tokens").look(func(t *task) error {
		return t.persist(ctx, 10, hasFailed, func() error { return server.ask("keelson", "token", "list", "-o", "json").decode(ctx, &tokens) })
	}); err != nil {
		return err
	}
	for _, token := range tokens {
		if token.Description != tokenDescription || token.State != "valid" && token.State != "used" {
			continue
		} else if err := f.task(server, "revoke the token "+token.ID).change(func(t *task) error {
			_, err := f.onCluster(ctx, t, server, "token", "revoke", token.ID)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}
