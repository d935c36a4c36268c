package fleet

import (
	"context"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// tokenDescription marks the tokens that the fleet creates, and may therefore revoke.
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

// commandServer returns the server on which to run commands for the whole cluster, or nil. It prefers a healthy server that stays.
func (f *Fleet) commandServer() *host {
	stays := func(h *host) bool { return !h.Reset }
	if servers := slices.Concat(f.where(isMember, isServer, isHealthy, stays), f.where(isMember, isServer, isHealthy),
		f.where(isMember, isServer, isRunning), f.where(isMember, isServer)); len(servers) > 0 {
		return servers[0]
	}
	return nil
}

// onCluster runs a keelson command on a server, with retries. The command must be safe to repeat.
func (f *Fleet) onCluster(ctx context.Context, t *task, server *host, words ...string) (text string, err error) {
	err = t.withRetries(ctx, 10, hasFailed, func() (err error) {
		text, err = f.mutate(server, append([]string{"keelson"}, words...)...).text(ctx)
		return err
	})
	return text, err
}

func (f *Fleet) listMembers(ctx context.Context, server *host) error {
	return f.task(server, "list the nodes").run(func(t *task) error {
		return t.withRetries(ctx, 10, hasFailed, func() error { return server.query("keelson", "node", "list", "-o", "json").decode(ctx, &f.members) })
	})
}

// reconcileMembers removes the nodes whose hosts were wiped or given up. It marks a host for joining if the cluster does not
// know its node.
func (f *Fleet) reconcileMembers(ctx context.Context) error {
	server := f.commandServer()
	if f.DryRun && !isRunning(server) {
		return nil
	} else if err := steps(func() error { return f.listMembers(ctx, server) }, func() error { return f.removeFormer(ctx, server) }); err != nil {
		return err
	}
	for _, h := range f.where(isKept, isMember) {
		// The node was removed while its host was off, or it joined after the restored snapshot was taken.
		if _, known := f.member(h.name); !known {
			h.record.Removed, h.workPending = true, true
			if err := f.writeConfig(ctx, h); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Fleet) remove(ctx context.Context, t *task, server *host, name string, flags ...string) error {
	gone := func(err error) bool { return strings.Contains(outputOf(err), "has no node named") }
	// A failed drain is not retried, since it has already waited for its whole timeout.
	err := t.withRetries(ctx, 10, func(err error) bool {
		return hasFailed(err) && !gone(err) && !strings.Contains(outputOf(err), "error: drain ") && !strings.Contains(outputOf(err), "the data of these claims")
	}, func() error {
		return f.mutate(server, slices.Concat([]string{"keelson", "node", "remove", name, "--yes"}, flags)...).run(ctx)
	})
	if gone(err) {
		return nil
	}
	return err
}

// join returns the phase that joins new hosts of one role. Servers join one at a time, as etcd requires. Agents join in parallel.
func (f *Fleet) join(role clusterinfo.Role) func(context.Context) error {
	return func(ctx context.Context) error {
		hosts := f.where(isKept, not(isMember), func(h *host) bool { return h.Role == role })
		if len(hosts) == 0 {
			return nil
		}
		server, token := f.commandServer(), ""
		makeToken := func() error {
			return f.task(server, "make a token").change(func(t *task) (err error) {
				token, err = f.onCluster(ctx, t, server, "token", "create", "--role", string(role), "--ttl", "2h", "--description", tokenDescription)
				return err
			})
		}
		join := func(h *host) error {
			h.facts["pointer"] = ""
			return f.startNewNode(ctx, h, "join", isServer(h) || !f.NoWait, func() error {
				if err := f.mutate(h, "put_token").withContent([]byte(token + "\n")).run(ctx); err != nil {
					return err
				}
				return f.mutate(h, "put_pointer").withContent(joinConfig(server, true)).run(ctx)
			})
		}
		if role == clusterinfo.Server {
			// A server's token can be used only once.
			return inBatches(hosts, 1, func(h *host) error { return steps(makeToken, func() error { return join(h) }) })
		}
		return steps(makeToken, func() error { return f.each(hosts, join) })
	}
}

// revokeTokens revokes the fleet's tokens, including those of interrupted runs.
func (f *Fleet) revokeTokens(ctx context.Context) error {
	server := f.commandServer()
	var tokens []struct{ ID, State, Description string }
	if err := f.task(server, "list the tokens").run(func(t *task) error {
		return t.withRetries(ctx, 10, hasFailed, func() error { return server.query("keelson", "token", "list", "-o", "json").decode(ctx, &tokens) })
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
