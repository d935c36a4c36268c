package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// Apply makes the hosts what the description says. Nodes that exist are upgraded and reloaded before others join, because a cluster
// refuses a newcomer with a newer Kubernetes or with other settings than its own.
func (f *Fleet) Apply(ctx context.Context) error {
	return f.run(ctx, f.outcome,
		phase{"read files", f.readSources},
		f.connect(isKept, true),
		phase{"detect", f.detect},
		phase{"lock", f.lock},
		phase{"gather facts", f.gather},
		phase{"validate", f.validate},
		phase{"plan", f.plan},
		phase{string(spec.Before(spec.Apply)), f.beforeApply},
		phase{"prepare", f.prepare},
		phase{"deliver", f.deliver},
		phase{"preflight", f.preflight},
		phase{"files", f.stageFiles},
		phase{"configure", f.configure},
		phase{"initialize", f.initialize},
		phase{"members", f.reconcileMembers},
		phase{"start agents", f.startAgents},
		phase{"upgrade servers", f.upgradeServers},
		phase{"upgrade agents", f.upgradeAgents},
		phase{"reload", f.reload},
		phase{"taints", f.setTaints},
		phase{"join servers", f.join(clusterinfo.Server)},
		phase{"join agents", f.join(clusterinfo.Agent)},
		phase{"reset hosts", f.retire},
		phase{"smoke test", f.smokeTest},
		f.hookPhase(spec.After(spec.Apply), isOwed),
		phase{"finish", f.finish})
}

// Check is those of Apply's phases that can refuse, and changes nothing.
func (f *Fleet) Check(ctx context.Context) error {
	f.DryRun = true
	return f.run(ctx, func() string { return "No check has failed." },
		phase{"read files", f.readSources},
		f.connect(isKept, true),
		phase{"detect", f.detect},
		phase{"gather facts", f.gather},
		phase{"validate", f.validate},
		phase{"plan", f.plan},
		phase{"preflight", func(ctx context.Context) error {
			for _, h := range f.where(isKept) {
				h.owed, h.notes.Loaded = true, ""
			}
			return f.preflight(ctx)
		}})
}

// CheckFile asks no host.
func (f *Fleet) CheckFile(ctx context.Context) error {
	return f.run(ctx, func() string {
		agents := len(slices.DeleteFunc(slices.Clone(f.hosts), isServer))
		return fmt.Sprintf("The file of %s is valid. Servers: %d, agents: %d.", f.file.Name, len(f.hosts)-agents, agents)
	}, phase{"read files", f.readSources})
}

const dryRun = "This was a dry run, and nothing was changed."

func (f *Fleet) outcome() string {
	switch servers, agents := len(f.where(isMember, isServer)), len(f.where(isMember, isAgent)); {
	case !f.Commit && len(f.where(isUncommitted)) > 0:
		return "The upgrade waits for `keelson fleet apply --commit`, and so do the agents and any new hosts."
	case !f.changed.Load():
		return "Nothing to change."
	case f.DryRun:
		return dryRun
	default:
		return fmt.Sprintf("Applied. Servers: %d, agents: %d.", servers, agents)
	}
}

// description is a digest of all that an apply is to do on a host, but for its build, whose checksum is known only if the file names one.
func (h *host) description() string {
	return digest(fmt.Appendf(nil, "%s %q %q %q", h.inputs(), h.Hooks[spec.Before(spec.Apply)], h.Hooks[spec.After(spec.Apply)], exports(h.Environment)))
}

// plan finds the hosts that have work owed, and notes that on them before any of it is done.
func (f *Fleet) plan(ctx context.Context) error {
	if err := f.each(f.where(isKept), func(h *host) error {
		return f.task(h, "compare with the description").look(func(t *task) error {
			f.render(h)
			if err := steps(func() error { return f.findPackages(ctx, h) }, func() error { return f.findBuild(ctx, h) }, func() error { return f.findDownloads(ctx, h) }); err != nil {
				return err
			} else if i := slices.IndexFunc(h.uploads, func(u *upload) bool { return h.found[u.Target] == "directory" }); i >= 0 {
				return faultf("end target with a slash to put the file into it", "%s: %s is a directory on the host", h.uploads[i].At, h.uploads[i].Target)
			}
			h.retaint = mayNeedTaints(h)
			hosts := endLine(h.found["hosts"])
			h.owed = h.owed || f.Force || !isMember(h) || !isHealthy(h) || h.notes.Finished != h.description() || needsReload(h) || needsUpgrade(h) ||
				h.retaint || h.notes.Cordoned || h.notes.Cluster != f.file.Name ||
				f.Commit && isUncommitted(h) || len(h.packages) > 0 || withBlock(hosts, f.hostsBlock(h)) != hosts
			if !h.owed {
				t.Message = "up to date"
			}
			return nil
		})
	}); err != nil {
		return err
	}
	return f.each(f.where(isOwed), func(h *host) error {
		begin := func(n *notes) {
			if n.Finished = ""; needsReload(h) || f.Force {
				n.Loaded = ""
			}
			n.Upgrading, n.Cordoned = n.Upgrading && isMember(h), n.Cordoned && isMember(h)
		}
		if f.DryRun {
			begin(&h.notes)
			return nil
		}
		return f.task(h, "note that work begins").look(func(*task) error { return f.note(ctx, h, begin) })
	})
}

// smokeTest tries the hosts that have changed, and one more if that is needed to cross between nodes.
func (f *Fleet) smokeTest(ctx context.Context) error {
	var names []string
	for _, h := range f.where(isOwed) {
		names = append(names, h.name)
	}
	if others := f.where(isMember, isHealthy, not(isOwed)); len(names) == 1 && len(others) > 0 {
		names = append(names, others[0].name)
	}
	if len(names) == 0 || f.NoWait || f.DryRun || !f.file.SmokeTest {
		return nil
	}
	server := f.via()
	return f.task(server, "try pods, DNS and Services").look(func(t *task) (err error) {
		t.Message, err = f.order(server, append([]string{"keelson", "__smoke-test", "--timeout", f.Timeout.String()}, names...)...).text(ctx)
		if hasFailed(err) {
			return &fault{"it has failed", outputOf(err), "see that the hosts reach each other at the pod network's port, which is 8472/udp by default; `keelson fleet diagnose` may say more"}
		}
		return err
	})
}

func (f *Fleet) finish(ctx context.Context) error {
	if f.DryRun {
		return nil
	}
	// An agent that was not waited for may still need its token, which then expires by itself.
	if len(f.where(isOwed)) > 0 && !f.NoWait {
		if err := f.revokeTokens(ctx); err != nil {
			return err
		}
	}
	names, server := f.nodeNames(), f.via()
	if err := f.each(f.where(isMember, isServer, func(h *host) bool { return !maps.Equal(h.notes.Nodes, names) }), func(h *host) error {
		return f.task(h, "note the nodes' names").look(func(*task) error { return f.note(ctx, h, func(n *notes) { n.Nodes = names }) })
	}); err != nil {
		return err
	}
	return f.each(f.where(isKept), func(h *host) error {
		// An earlier run may have been interrupted in a drain that the description no longer asks for.
		if err := f.uncordon(ctx, h, server); err != nil {
			return err
		} else if isHealthy(h) {
			if _, err := f.point(ctx, h); err != nil {
				return err
			}
		}
		if !h.owed {
			return nil
		}
		return f.task(h, "note that work is done").change(func(*task) error {
			return f.note(ctx, h, func(n *notes) { n.Finished, n.Build, n.Checksum = h.description(), h.wants.Build, h.wants.checksum })
		})
	})
}
