package fleet

import (
	"context"
	"errors"
	"fmt"

	"keelson.dev/keelson/pkg/internal/fleet/spec"
)

// Reset deletes the cluster, and takes Keelson off its hosts.
func (f *Fleet) Reset(ctx context.Context) error {
	return f.run(ctx, func() string { return fmt.Sprintf("The fleet %s is reset.", f.file.Name) },
		f.connect(func(h *host) bool { return !f.Force && !h.Reset }, true),
		phase{"detect", f.detect},
		phase{"lock", f.lock},
		phase{"gather facts", f.gather},
		phase{"validate", func(context.Context) (err error) {
			for _, h := range f.where(isMember) {
				err = errors.Join(err, f.checkOwner(h))
			}
			return err
		}},
		// While the whole cluster is still there.
		f.hookPhase(spec.Before(spec.Reset), isUsed),
		phase{"reset", func(ctx context.Context) error {
			wipe := func(h *host) error { return f.wipe(ctx, h) }
			return steps(func() error { return f.each(f.where(isUsed, isAgent), wipe) }, func() error { return f.each(f.where(isUsed, isServer), wipe) })
		}})
}

// isUsed is true of a host that has a node, or something that a fleet has left.
func isUsed(h *host) bool {
	return h.record != nil || h.found["copy"] != "" || isRunning(h) || h.notes.Version != 0
}

// retire resets the hosts that are marked for it, one at a time, so that each drain has the others to go to.
func (f *Fleet) retire(ctx context.Context) error {
	return inBatches(append(f.where(isLeaving, isUsed, isAgent), f.where(isLeaving, isUsed, isServer)...), 1, func(h *host) error {
		return steps(func() error { return f.hooks(ctx, h, spec.Before(spec.Reset)) }, func() error {
			if _, known := f.member(h.name); !isMember(h) || !known && f.members != nil {
				return nil
			}
			flags := []string{"--timeout", f.file.Upgrade.DrainTimeout.String()}
			if f.Force {
				flags = append(flags, "--force")
			}
			return f.task(h, "drain, and leave the cluster").change(func(t *task) error { return f.remove(ctx, t, f.via(), h.name, flags...) })
		}, func() error { return f.wipe(ctx, h) })
	})
}

func (f *Fleet) wipe(ctx context.Context, h *host) error {
	words := []string{"uninstall"}
	if f.Purge {
		words = append(words, "--purge")
	}
	defer func() { h.record = nil }()
	return steps(func() error {
		return f.task(h, "uninstall").change(func(*task) error {
			// The notes go last, so that a run which ends before them is finished by the next.
			return steps(func() error { return f.note(ctx, h, func(n *notes) { n.Finished = "" }) }, func() error { return f.order(h, words...).run(ctx) })
		})
	}, func() error { return f.writeHosts(ctx, h, "") }, func() error { return f.hooks(ctx, h, spec.After(spec.Reset)) }, func() error {
		return f.task(h, "delete the fleet's notes").change(func(*task) error { return f.order(h, "forget").run(ctx) })
	})
}
