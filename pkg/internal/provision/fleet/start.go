package fleet

import (
	"context"
	"errors"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// initialize leaves the cluster with servers that work: it starts a cluster, or all the servers of one together, since none gets far alone.
func (f *Fleet) initialize(ctx context.Context) error {
	if founder := f.founder(); founder != nil {
		return f.found(ctx, founder)
	}
	servers := f.where(isMember, isServer, isSelected, not(isHealthy))
	return together(servers, len(servers), func(h *host) error { return f.revive(ctx, h, false) })
}

// revive starts a member that is stopped, and gives one that is unwell its config at once, since that may be the cure.
func (f *Fleet) revive(ctx context.Context, h *host, repointed bool) error {
	wait := !h.Reset && (isServer(h) || !f.NoWait)
	switch {
	case !isRunning(h):
		err := f.start(ctx, h, "start", wait, func() error { return nil })
		if isRunning(h) || h.Reset {
			return err
		}
		return f.takeBack(ctx, h, false, err)
	case h.Reset || f.Force && h.status.Phase == health.Running && lacksBuild(h):
		return nil
	case repointed || needsReload(h) && !lacksBuild(h):
		return f.reloadHost(ctx, h, wait)
	}
	return f.awaitHealth(ctx, h)
}

func (f *Fleet) start(ctx context.Context, h *host, name string, wait bool, first func() error) error {
	defer func() {
		// A dry run goes on as if it had.
		if f.DryRun && !lacksInputs(h) {
			h.notes.Loaded = h.inputs()
		}
	}()
	return f.task(h, name).change(func(t *task) error {
		return steps(first, func() error { return f.order(h, "start", string(h.Role)).run(ctx) }, func() error {
			if !wait {
				return nil
			}
			return f.await(ctx, t, h, healthy)
		}, func() error {
			if h.Reset || lacksInputs(h) {
				return nil
			}
			return f.keep(ctx, h)
		})
	})
}

// enter starts a host that is no member. What it has of an earlier node goes, unless that is only a join that was cut short.
func (f *Fleet) enter(ctx context.Context, h *host, name string, wait bool, prepare func() error) error {
	err := f.start(ctx, h, name, wait, func() error {
		if h.record != nil && (h.record.Removed || h == f.founder()) {
			if err := f.order(h, "keelson", "reset", "--yes").run(ctx); err != nil {
				return err
			}
		}
		return steps(func() error { return f.order(h, "clear_for_start").run(ctx) }, prepare)
	})
	if err == nil {
		h.record, h.runs = &record{Role: h.Role, NodeName: h.name}, h.wants
	}
	return err
}

func (f *Fleet) found(ctx context.Context, h *host) error {
	name := "start the cluster"
	if f.RestoreFrom != "" {
		name = "restore the cluster"
	}
	return f.enter(ctx, h, name, true, func() error {
		if err := f.order(h, "forget_cluster").run(ctx); err != nil || f.RestoreFrom == "" {
			return err
		}
		sum, sumErr := f.sources.checksum(f.RestoreFrom)
		key, keyErr := config.ReadText(f.RecoveryKeyFile)
		if f.events.Hide(key); sumErr != nil || keyErr != nil {
			return errors.Join(sumErr, keyErr)
		} else if err := f.note(ctx, h, func(n *notes) { n.Restored = sum }); err != nil {
			return err
		}
		return f.order(h, "restore", key).fromFile(ctx, f.RestoreFrom)
	})
}

func (f *Fleet) startAgents(ctx context.Context) error {
	return f.each(f.where(isMember, isAgent, isKept, not(isHealthy)), func(h *host) error {
		// It may know of none of the servers that there are now.
		repointed, err := f.point(ctx, h)
		if err != nil {
			return err
		}
		return f.revive(ctx, h, repointed)
	})
}
