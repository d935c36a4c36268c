package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// Reset deletes the cluster, and takes Keelson off its hosts.
func (f *Fleet) Reset(ctx context.Context) error {
	return f.run(ctx, func() string {
		if silent := f.silentHosts(); f.DryRun {
			return dryRun
		} else if len(silent) > 0 {
			return fmt.Sprintf("The fleet %s is reset, but for the hosts that did not answer: %s.", f.spec.Name, strings.Join(labels(silent), ", "))
		}
		return fmt.Sprintf("The fleet %s is reset.", f.spec.Name)
	},
		f.connect(func(h *host) bool { return !f.Force && !h.Reset }, true),
		phase{"detect", f.detect},
		phase{"lock", f.lock},
		phase{"gather facts", f.gather},
		phase{"validate", f.checkOwners},
		// These hooks run while the whole cluster still exists.
		f.hookPhase(spec.Before(spec.Reset), isUsed),
		phase{"reset", func(ctx context.Context) error {
			wipe := func(h *host) error { return f.wipe(ctx, h) }
			return steps(func() error { return f.each(f.where(isUsed, isAgent), wipe) }, func() error { return f.each(f.where(isUsed, isServer), wipe) })
		}})
}

// isUsed reports whether the host has a node, or anything that a fleet has left.
func isUsed(h *host) bool {
	return h.record != nil || h.facts["copy"] != "" || isRunning(h) || h.notes.Version != 0
}

// resetMarkedHosts resets the hosts that have `reset: true`. It takes one at a time, so that drained pods have somewhere to go.
func (f *Fleet) resetMarkedHosts(ctx context.Context) error {
	hosts := slices.DeleteFunc(slices.Clone(f.hosts), func(h *host) bool { return !isLeaving(h) || !h.stillRuns && (h.conn == nil || !isUsed(h)) })
	slices.SortStableFunc(hosts, func(a, b *host) int { return cmp.Compare(a.Role, b.Role) }) // agents first
	return inBatches(hosts, 1, func(h *host) error {
		if h.conn != nil {
			return steps(func() error { return f.hooks(ctx, h, spec.Before(spec.Reset)) }, func() error { return f.leave(ctx, h) }, func() error { return f.wipe(ctx, h) })
		} else if err := f.leave(ctx, h); err != nil {
			return err
		}
		f.task(h, "uninstall").warn(faultf("apply again when it answers, or run `keelson uninstall` there", "it does not answer, so Keelson stays installed"))
		return nil
	})
}

// leave drains a node through the API, and takes it out of the cluster.
func (f *Fleet) leave(ctx context.Context, h *host) error {
	if _, known := f.member(h.name); !h.stillRuns && (!isMember(h) || !known && f.members != nil) {
		return nil
	}
	flags := []string{"--timeout", f.spec.Upgrade.DrainTimeout.String()}
	if f.Force {
		flags = append(flags, "--force")
	}
	server := f.commandServer()
	err := f.task(h, "drain, and leave the cluster").change(func(t *task) error {
		return steps(func() error { return f.noteCordon(ctx, h) }, func() error { return f.remove(ctx, t, server, h.name, flags...) })
	})
	if err == nil {
		h.notes.Cordoned = false
	} else if hasFailed(err) {
		_ = f.uncordon(ctx, h, server) // its failure is reported beside the drain's
	}
	return err
}

func (f *Fleet) wipe(ctx context.Context, h *host) error {
	words := []string{"uninstall"}
	if f.Purge {
		words = append(words, "--purge")
	}
	defer func() { h.record = nil }()
	return steps(func() error {
		return f.task(h, "uninstall").change(func(*task) error {
			// The notes are deleted last, so that the next run finishes an interrupted reset.
			return steps(func() error { return f.note(ctx, h, func(n *notes) { n.Finished = "" }) }, func() error { return f.mutate(h, words...).run(ctx) })
		})
	}, func() error { return f.writeHosts(ctx, h, "") }, func() error { return f.hooks(ctx, h, spec.After(spec.Reset)) }, func() error {
		return f.task(h, "delete the fleet's notes").change(func(*task) error { return f.mutate(h, "forget").run(ctx) })
	})
}
