package fleet

import (
	"context"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

func needsUpgrade(h *host) bool {
	return isKept(h) && isMember(h) && (lacksBuild(h) || h.notes.Upgrading)
}

func (f *Fleet) upgradeServers(ctx context.Context) error {
	if err := inBatches(f.where(needsUpgrade, isServer), 1, func(h *host) error { return f.upgrade(ctx, h, nil) }); err != nil {
		return err
	} else if f.Commit {
		return f.commit(ctx)
	}
	f.awaitCommit()
	return nil
}

// isUncommitted reports whether a server has taken only the first step of a minor upgrade.
func isUncommitted(h *host) bool { return hasProblem(h, health.CodeUpgradeUncommitted) }

// awaitCommit deselects the agents and new hosts that cannot get the new version until the servers are committed. A later apply
// handles them.
func (f *Fleet) awaitCommit() {
	held := f.where(isUncommitted)
	if len(held) == 0 {
		return
	}
	f.task(nil, "commit the upgrade").warn(faultf("when all is well, apply with --commit; until then, the earlier version in the fleet file takes the servers back",
		"only the control plane runs Kubernetes %s", held[0].runs.Kubernetes))
	for _, h := range f.where(isKept, func(h *host) bool { return !isMember(h) || isAgent(h) && lacksBuild(h) }) {
		h.selected, h.workPending = false, false
	}
}

func (f *Fleet) upgradeAgents(ctx context.Context) error {
	server := f.commandServer()
	return firstAlone(f.where(needsUpgrade, isAgent), f.spec.Upgrade.Batch, func(h *host) error { return f.upgrade(ctx, h, server) })
}

// upgrade upgrades one host. If server is not nil, it drains the host through that server.
func (f *Fleet) upgrade(ctx context.Context, h, server *host) error {
	return steps(
		func() error { return f.awaitRedundancy(ctx, h) },
		func() error { return f.noteUpgrade(ctx, h, true) },
		// The hooks and the new build may need these files. The others wait for the reload, since the old build may not understand them.
		func() error { return f.place(ctx, h, h.changed(unread, image), false) },
		func() error { return f.hooks(ctx, h, spec.Before(spec.Upgrading)) },
		func() error { return f.drain(ctx, h, server) },
		func() error {
			return f.takeBack(ctx, h, false, f.task(h, "upgrade").change(func(t *task) error { return f.switchBuild(ctx, t, h) }))
		},
		func() error { return f.uncordon(ctx, h, server) },
		func() error { return f.hooks(ctx, h, spec.After(spec.Upgrading)) },
		func() error {
			h.runs = h.wants
			return f.noteUpgrade(ctx, h, false)
		})
}

// noteUpgrade records on the host whether its upgrade is under way, so that the next apply finishes one that was interrupted.
// A host whose turn never came has no such note, and is left alone if the upgrade is taken back.
func (f *Fleet) noteUpgrade(ctx context.Context, h *host, underWay bool) error {
	if f.DryRun {
		return nil
	}
	return f.task(h, "note the upgrade").run(func(*task) error { return f.note(ctx, h, func(n *notes) { n.Upgrading = underWay }) })
}

func (f *Fleet) switchBuild(ctx context.Context, t *task, h *host) error {
	// If an earlier run has left a build on trial, wait for the end of that trial first.
	if err := f.await(ctx, t, h, func(s health.Status) bool { return s.Phase == health.Running }); err != nil {
		return err
	}
	direction := "on"
	if clusterinfo.IsDowngrade(h.runs.Version, h.wants.Version) && h.status.Build != h.wants.Build {
		direction = "back"
	}
	// The timeout is longer than the node needs to give up a bad build.
	if err := f.mutate(h, "upgrade", h.dataDir(), h.wants.Build, direction, (3 * f.Timeout).String()).run(ctx); err != nil {
		return err
	} else if err := f.await(ctx, t, h, healthy); err != nil {
		return err
	} else if h.status.Build != h.wants.Build {
		return faultf("see `keelson logs` on the host", "it runs the build %s, and not %s", h.status.Build, h.wants.Build)
	}
	t.Message = h.runs.Version + " -> " + h.wants.Version
	return nil
}

// noteCordon records, before a drain, that the fleet must uncordon the node. A node that somebody else has cordoned stays cordoned.
func (f *Fleet) noteCordon(ctx context.Context, h *host) error {
	if m, _ := f.member(h.name); m.Cordoned {
		return nil
	}
	return f.note(ctx, h, func(n *notes) { n.Cordoned = true })
}

func (f *Fleet) drain(ctx context.Context, h, server *host) error {
	if server == nil || !f.spec.Upgrade.Drain || !lacksBuild(h) {
		return nil
	}
	blocked := false
	err := f.task(h, "drain").change(func(*task) error {
		if err := f.noteCordon(ctx, h); err != nil {
			return err
		}
		words := []string{"keelson", "node", "drain", h.name, "--yes", "--timeout", f.spec.Upgrade.DrainTimeout.String()}
		if f.spec.Upgrade.DeleteEmptyDirData {
			words = append(words, "--delete-empty-dir-data")
		}
		if f.Force {
			words = append(words, "--force")
		}
		err := f.mutate(server, words...).run(ctx)
		if hasFailed(err) && f.Force {
			f.task(h, "drain").warn(err)
			return nil
		} else if blocked = hasFailed(err); blocked {
			return &fault{"its pods have not all gone", outputOf(err), "apply again when they can go; or set upgrade.deleteEmptyDirData if an emptyDir holds them, or upgrade.drain to false, or pass --force"}
		}
		return err
	})
	if blocked {
		_ = f.uncordon(ctx, h, server) // its failure is reported beside the drain's
	}
	return err
}

func (f *Fleet) uncordon(ctx context.Context, h, server *host) error {
	if !h.notes.Cordoned || server == nil {
		return nil
	}
	return f.task(h, "uncordon").change(func(t *task) error {
		if _, err := f.onCluster(ctx, t, server, "node", "uncordon", h.name); err != nil {
			return err
		}
		return f.note(ctx, h, func(n *notes) { n.Cordoned = false })
	})
}

// commit takes the second step of a minor upgrade, once every server has taken the first.
func (f *Fleet) commit(ctx context.Context) error {
	server, servers := f.commandServer(), f.where(hasWork, isMember, isServer)
	if len(servers) == 0 || f.DryRun {
		return nil
	}
	var progress struct {
		Nodes []struct {
			Name, Role string
			Runs       struct{ ID, Kubernetes, Held string }
		}
	}
	if err := f.task(server, "list the builds").run(func(t *task) error {
		// A server tells the cluster of its build a moment after it is healthy.
		return t.withRetries(ctx, 15, func(err error) bool { return !isUnreachable(err) }, func() error {
			err := server.query("keelson", "upgrade", "status", "-o", "json").decode(ctx, &progress)
			for _, n := range progress.Nodes {
				if slices.ContainsFunc(servers, func(h *host) bool { return h.name == n.Name && h.runs.Build != n.Runs.ID }) {
					return faultf("", "the cluster has not heard of the build of %s", n.Name)
				}
			}
			return err
		})
	}); err != nil {
		return err
	}
	var held, behind []string
	for _, n := range progress.Nodes {
		if n.Runs.Held != "" {
			held = append(held, n.Name)
		} else if n.Role == "server" && n.Runs.Kubernetes != servers[0].runs.Kubernetes {
			behind = append(behind, n.Name)
		}
	}
	if len(held) > 0 && len(behind) > 0 {
		return f.task(nil, "commit the upgrade").fail(faultf("apply without --limit", "these servers do not have the new build yet: %s", strings.Join(behind, ", ")))
	}
	return inBatches(f.where(isKept, func(h *host) bool { return slices.Contains(held, h.name) }), 1, func(h *host) error {
		return steps(func() error { return f.awaitRedundancy(ctx, h) }, func() error {
			return f.task(h, "commit the upgrade").change(func(t *task) error {
				_, err := f.onCluster(ctx, t, h, "upgrade", "commit", "--yes", "--timeout", f.Timeout.String())
				return err
			})
		})
	})
}
