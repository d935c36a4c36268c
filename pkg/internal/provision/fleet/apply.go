package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// Apply reconciles the hosts with the description. It upgrades and reloads existing nodes before new ones join, because a
// cluster refuses a new node that has a newer Kubernetes or different settings.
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
		phase{"reset hosts", f.resetMarkedHosts},
		phase{"smoke test", f.smokeTest},
		f.hookPhase(spec.After(spec.Apply), hasWork),
		phase{"finish", f.finish})
}

// Check runs the phases of Apply that can refuse a description. It changes nothing.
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
				h.workPending, h.notes.Loaded = true, ""
			}
			return f.preflight(ctx)
		}})
}

// CheckFile validates the description and its local files. It connects to no host.
func (f *Fleet) CheckFile(ctx context.Context) error {
	return f.run(ctx, func() string {
		agents := len(slices.DeleteFunc(slices.Clone(f.hosts), isServer))
		return fmt.Sprintf("The file of %s is valid. Servers: %d, agents: %d.", f.spec.Name, len(f.hosts)-agents, agents)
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

// desiredDigest is a digest of everything that an apply does on a host. It leaves out the binary, whose checksum is known only
// if the description names one.
func (h *host) desiredDigest() string {
	return digest(fmt.Appendf(nil, "%s %q %q %q", h.inputsDigest(), h.Hooks[spec.Before(spec.Apply)], h.Hooks[spec.After(spec.Apply)], exports(h.Environment)))
}

// plan finds the hosts that need work. It records that in their notes before any work starts.
func (f *Fleet) plan(ctx context.Context) error {
	if err := f.each(f.where(isKept), func(h *host) error {
		return f.task(h, "compare with the description").run(func(t *task) error {
			f.render(h)
			if err := steps(func() error { return f.findPackages(ctx, h) }, func() error { return f.findBuild(ctx, h) }, func() error { return f.findDownloads(ctx, h) }); err != nil {
				return err
			} else if i := slices.IndexFunc(h.uploads, func(u *upload) bool { return h.facts[u.Target] == "directory" }); i >= 0 {
				return faultf("end target with a slash to put the file into it", "%s: %s is a directory on the host", h.uploads[i].At, h.uploads[i].Target)
			}
			h.retaint = mayNeedTaints(h)
			hosts := endLine(h.facts["hosts"])
			h.workPending = h.workPending || f.Force || !isMember(h) || !isHealthy(h) || h.notes.Finished != h.desiredDigest() || needsReload(h) || needsUpgrade(h) ||
				h.retaint || h.notes.Cordoned || h.notes.Cluster != f.spec.Name ||
				f.Commit && isUncommitted(h) || len(h.packages) > 0 || withBlock(hosts, f.hostsBlock(h)) != hosts
			if !h.workPending {
				t.Message = "up to date"
			}
			return nil
		})
	}); err != nil {
		return err
	}
	return f.each(f.where(hasWork), func(h *host) error {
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
		return f.task(h, "note that work begins").run(func(*task) error { return f.note(ctx, h, begin) })
	})
}

// smokeTest tests the hosts that have changed. If only one has, it adds a second, so that traffic crosses between nodes.
func (f *Fleet) smokeTest(ctx context.Context) error {
	var names []string
	for _, h := range f.where(hasWork) {
		names = append(names, h.name)
	}
	if others := f.where(isMember, isHealthy, not(hasWork)); len(names) == 1 && len(others) > 0 {
		names = append(names, others[0].name)
	}
	if len(names) == 0 || f.NoWait || f.DryRun || !f.spec.SmokeTest {
		return nil
	}
	server := f.commandServer()
	return f.task(server, "try pods, DNS and Services").run(func(t *task) (err error) {
		t.Message, err = f.mutate(server, append([]string{"keelson", "__smoke-test", "--timeout", f.Timeout.String()}, names...)...).text(ctx)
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
	if len(f.where(hasWork)) > 0 && !f.NoWait {
		if err := f.revokeTokens(ctx); err != nil {
			return err
		}
	}
	names, server := f.nodeNames(), f.commandServer()
	if err := f.each(f.where(isMember, isServer, func(h *host) bool { return !maps.Equal(h.notes.Nodes, names) }), func(h *host) error {
		return f.task(h, "note the nodes' names").run(func(*task) error { return f.note(ctx, h, func(n *notes) { n.Nodes = names }) })
	}); err != nil {
		return err
	}
	return f.each(f.where(isKept), func(h *host) error {
		// An earlier run may have been interrupted in a drain that the description no longer asks for.
		if err := f.uncordon(ctx, h, server); err != nil {
			return err
		} else if isHealthy(h) {
			if _, err := f.updateJoinServer(ctx, h); err != nil {
				return err
			}
		}
		if !h.workPending {
			return nil
		}
		return f.task(h, "note that work is done").change(func(*task) error {
			return f.note(ctx, h, func(n *notes) { n.Finished, n.Build, n.Checksum = h.desiredDigest(), h.wants.Build, h.wants.checksum })
		})
	})
}
