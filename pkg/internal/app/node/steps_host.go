package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keelson.dev/keelson/pkg/internal/app/multicall/gctune"
	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/security/selinux"
)

// The steps that bring the host up as far as the kubelet.

type stepFunc = func(context.Context, *supervise.Progress) error

func (p *pass) saveIdentity(context.Context, *supervise.Progress) error {
	p.recordMu.Lock()
	defer p.recordMu.Unlock()
	if err := p.deleteJoinToken(); err != nil {
		p.logf("warning: the token that the node joined with stays on its disk: %v", err)
	}
	if err := nodestate.SaveIdentity(p.Layout, &p.recorded, p.key); err != nil || !p.isServer() {
		return err
	}
	if !p.recorded.Created && !p.recorded.Joins() {
		if err := nodestate.NoteNewCluster(p.Layout); err != nil {
			return err
		}
	}
	return nodestate.SaveSecrets(p.Layout, p.input.Secrets)
}

func (p *pass) installPrograms(context.Context, *supervise.Progress) error {
	if err := p.build.Payload.Install(p.Layout.VersionDir(p.build.Info.Build)); err != nil {
		return err
	}
	p.remap.Do(func() {
		if err := gctune.RunFrom(launcher.Path(p.Layout, p.build.Info.Build)); err != nil {
			p.logf("warning: the supervisor shares no memory with the components: %v", err)
		}
	})
	if held := p.origin.Held; held != "" && p.origin.Committing != launcher.WithEtcd {
		if err := launcher.Mend(p.Layout, held); err != nil {
			return fmt.Errorf("the build %s, which runs etcd and the kubelet until `keelson upgrade commit`, cannot be used: %w", held, err)
		}
	}
	// Read again, since a commit may have come meanwhile.
	if err := launcher.NoteFor(p.Layout, p.build.Info, p.record.Role).Save(p.Layout); err != nil {
		return err
	}
	if !p.onTrial {
		if err := errors.Join(launcher.Commit(p.Layout, p.build.Info.Build), launcher.LinkForUnit(p.Layout)); err != nil {
			return err
		} else if err := launcher.FinishCommit(p.Layout); err != nil {
			p.logf("warning: older builds could not be deleted: %v", err)
		}
	}
	if err := p.Target.WriteLinks(); err != nil || p.isServer() {
		return err
	}
	return p.updateRecord(func(r *nodestate.Record) { r.Created = true })
}

func (p *pass) writeFiles(ctx context.Context, _ *supervise.Progress) error {
	if err := errors.Join(p.Target.RemoveAbsent(p.logf), p.guard.Expect(p.Plan.VIP), p.writeNeeded(ctx)); err != nil {
		return err
	}
	if p.note(optionalFiles(), "", p.writeOptional()); !p.rotating {
		return nil
	}
	return atomicfile.Remove(p.Layout.RotateOrder)
}

// writeNeeded writes the files that the components read.
func (p *prepared) writeNeeded(ctx context.Context) error {
	if err := p.addEtcdUser(ctx); err != nil {
		return err
	}
	return errors.Join(p.saveUpkeep(), p.Target.WriteFiles())
}

func optionalFiles() health.Problem {
	return health.Problem{Code: "optional-file", Severity: health.Warning}
}

// writeOptional writes what the node can do without, unless that has been done.
func (p *pass) writeOptional() error {
	errs := slices.Clone(p.Target.Skipped)
	if !p.optionalWritten.Load() {
		err := p.Target.WriteOptional()
		p.optionalWritten.Store(err == nil)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return health.Problems{{Severity: health.Warning, Message: "the node runs without a file that it was to write: " + err.Error(), Fix: "correct it, and run `keelson reload`"}}
	}
	return nil
}

func (p *pass) label(ctx context.Context, _ *supervise.Progress) error {
	return selinux.Label(ctx, p.Layout, p.facts.SELinux.Policy, p.Plan.Labels)
}

func (p *pass) startContainerd(ctx context.Context, progress *supervise.Progress) error {
	stop := func() error { return p.children.Stop(ctx, component.Containerd) }
	if err := selinux.Stamp(p.Layout, p.Target.Processes[component.Containerd].Label != "", stop); err != nil {
		return err
	}
	return p.child(component.Containerd)(ctx, progress)
}

func (p *pass) setUpNetwork(ctx context.Context, _ *supervise.Progress) error {
	return p.network.Ensure(ctx, p.Plan.Network)
}

// child runs a child as planned, or stops one that is not, and waits until its component is healthy.
func (p *pass) child(name string) stepFunc {
	return func(ctx context.Context, progress *supervise.Progress) error {
		var err error
		if spec, planned := p.Target.Processes[name]; planned {
			err = p.children.Ensure(ctx, spec)
		} else {
			err = p.children.Stop(ctx, name)
		}
		if err != nil {
			return err
		}
		return p.await(name)(ctx, progress)
	}
}

// await waits until a component is healthy, by the same check as `keelson status`.
func (p *pass) await(name string) stepFunc {
	return func(ctx context.Context, progress *supervise.Progress) error {
		for _, c := range p.components() {
			if c.name == name {
				return progress.Await(ctx, name+" to be healthy", func(ctx context.Context) error {
					_, err := c.look(ctx)
					return err
				})
			}
		}
		return nil // it is disabled
	}
}

// startBalancer does not wait: the balancer listens only once an API server does.
func (p *pass) startBalancer(ctx context.Context, _ *supervise.Progress) error {
	return p.children.Ensure(ctx, p.Target.Processes[component.Balancer])
}

func (p *pass) ensureImages(ctx context.Context, progress *supervise.Progress) error {
	var specs []images.Spec
	for _, planned := range p.Plan.Images {
		specs = append(specs, images.Spec(planned))
	}
	images, err := images.Assemble(specs)
	if err != nil {
		return err
	}
	return progress.Await(ctx, "containerd to take the images", func(ctx context.Context) error { return p.archives.Store.Ensure(ctx, images) })
}

func (p *pass) importArchives(ctx context.Context, progress *supervise.Progress) error {
	return progress.Await(ctx, "the archives in "+p.Layout.ImagesDir+" to be imported", p.archives.Sync)
}
