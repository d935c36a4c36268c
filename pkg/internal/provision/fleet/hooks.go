package fleet

import (
	"context"
	"fmt"
	"maps"

	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

func (f *Fleet) hooks(ctx context.Context, h *host, moment spec.Moment) error {
	env := h.proxies()
	maps.Copy(env, map[string]string{"FLEET_NAME": f.spec.Name, "FLEET_NODE": h.name, "FLEET_ROLE": string(h.Role), "FLEET_ADDRESS": h.address})
	maps.Copy(env, h.Environment)
	for i, command := range h.Hooks[moment] {
		// The task has the hook's number, since the hook's text may hold a secret.
		if err := f.task(h, fmt.Sprintf("hook %d %s", i+1, moment)).change(func(t *task) error {
			ctx, cancel := context.WithTimeoutCause(ctx, f.Timeout, faultf("end it on the host, or pass a longer --timeout", "it has not ended in %s", f.Timeout))
			defer cancel()
			hook := f.mutate(h, "hook", exports(env)+command)
			hook.stderr = &t.Output
			return hook.run(ctx)
		}); err != nil {
			return err
		}
	}
	return nil
}

// hookPhase runs one moment's hooks on the hosts that meet all conditions.
func (f *Fleet) hookPhase(moment spec.Moment, conditions ...func(*host) bool) phase {
	return phase{string(moment), func(ctx context.Context) error {
		return f.each(f.where(conditions...), func(h *host) error { return f.hooks(ctx, h, moment) })
	}}
}

func hasEarlyHooks(h *host) bool { return len(h.Hooks[spec.Before(spec.Apply)]) > 0 }

// isUnsettled reports whether the host is new, and has hooks that may still change its name, address or machine id.
func isUnsettled(h *host) bool { return isKept(h) && !isMember(h) && hasEarlyHooks(h) && !h.hooked }

// beforeApply uploads the files that hooks may use, runs the hooks, and then gathers, validates and plans again.
func (f *Fleet) beforeApply(ctx context.Context) error {
	hosts := f.where(hasWork, hasEarlyHooks)
	if err := f.each(hosts, func(h *host) error {
		return steps(func() error { return f.place(ctx, h, h.changed(unread), true) }, func() error { return f.hooks(ctx, h, spec.Before(spec.Apply)) }, func() error {
			if h.hooked = !f.DryRun; f.DryRun {
				return nil
			}
			return f.task(h, "gather facts again").run(func(*task) error { return h.gather(ctx) })
		})
	}); err != nil || len(hosts) == 0 || f.DryRun {
		return err
	}
	return steps(func() error { return f.validate(ctx) }, func() error { return f.plan(ctx) })
}
