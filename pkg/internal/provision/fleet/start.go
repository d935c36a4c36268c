package fleet

import (
	"context"
	"errors"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// initialize brings the servers up. It starts a new cluster, or recovers all unhealthy servers of an existing cluster in
// parallel, since they need each other for a quorum.
func (f *Fleet) initialize(ctx context.Context) error {
	if founder := f.founder(); founder != nil {
		return f.startCluster(ctx, founder)
	}
	servers := f.where(isMember, isServer, isSelected, not(isHealthy))
	return together(servers, len(servers), func(h *host) error { return f.recoverNode(ctx, h, false) })
}

// recoverNode starts a stopped member. An unhealthy member gets its config at once, since the new config may be the cure.
func (f *Fleet) recoverNode(ctx context.Context, h *host, repointed bool) error {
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
		// A dry run goes on as if the node had started.
		if f.DryRun && !lacksInputs(h) {
			h.notes.Loaded = h.inputsDigest()
		}
	}()
	return f.task(h, name).change(func(t *task) error {
		return steps(first, func() error { return f.mutate(h, "start", string(h.Role)).run(ctx) }, func() error {
			if !wait {
				return nil
			}
			return f.await(ctx, t, h, healthy)
		}, func() error {
			if h.Reset || lacksInputs(h) {
				return nil
			}
			return f.confirmChange(ctx, h)
		})
	})
}

// startNewNode starts a host that is not a member. It first resets what is left of an earlier node, but resumes an interrupted join.
func (f *Fleet) startNewNode(ctx context.Context, h *host, name string, wait bool, prepare func() error) error {
	err := f.start(ctx, h, name, wait, func() error {
		if h.record != nil && (h.record.Removed || h == f.founder()) {
			if err := f.mutate(h, "keelson", "reset", "--yes").run(ctx); err != nil {
				return err
			}
		}
		return steps(func() error { return f.mutate(h, "clear_for_start").run(ctx) }, prepare)
	})
	if err == nil {
		h.record, h.runs = &record{Role: h.Role, NodeName: h.name}, h.wants
	}
	return err
}

func (f *Fleet) startCluster(ctx context.Context, h *host) error {
	name := "start the cluster"
	if f.RestoreFrom != "" {
		name = "restore the cluster"
	}
	return f.startNewNode(ctx, h, name, true, func() error {
		if err := f.mutate(h, "forget_cluster").run(ctx); err != nil || f.RestoreFrom == "" {
			return err
		}
		sum, sumErr := f.sources.checksum(f.RestoreFrom)
		key, keyErr := config.ReadText(f.RecoveryKeyFile)
		if f.events.Hide(key); sumErr != nil || keyErr != nil {
			return errors.Join(sumErr, keyErr)
		} else if err := f.note(ctx, h, func(n *notes) { n.Restored = sum }); err != nil {
			return err
		}
		return f.mutate(h, "restore", key).fromFile(ctx, f.RestoreFrom)
	})
}

func (f *Fleet) startAgents(ctx context.Context) error {
	return f.each(f.where(isMember, isAgent, isKept, not(isHealthy)), func(h *host) error {
		// All servers that the agent knows may be gone.
		repointed, err := f.updateJoinServer(ctx, h)
		if err != nil {
			return err
		}
		return f.recoverNode(ctx, h, repointed)
	})
}
