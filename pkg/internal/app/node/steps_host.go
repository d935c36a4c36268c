package node

import (
	"context"
	"errors"
	"slices"

	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/security/selinux"
)

// The steps that bring the host up as far as the kubelet.

func saveIdentity(_ context.Context, r *run, _ *supervise.Progress) error {
	return r.planned.SaveIdentity(r.state, r.shared.log)
}

func installPrograms(_ context.Context, r *run, _ *supervise.Progress) error {
	in := r.in
	if err := in.Build.Payload.Install(in.Layout.VersionDir(in.Build.Info.Build)); err != nil {
		return err
	} else if err := upgrade.Adopt(in.Layout, in.Origin, in.Record.Role, r.shared.onTrial, r.shared.log); err != nil {
		return err
	} else if err := r.desired.Target.WriteLinks(); err != nil || in.IsServer() {
		return err
	}
	return r.state.Update(func(record *nodestate.Record) { record.Created = true })
}

func writeFiles(ctx context.Context, r *run, _ *supervise.Progress) error {
	if err := errors.Join(r.desired.Target.RemoveAbsent(r.shared.log), r.shared.guard.Expect(r.desired.Plan.VIP), r.planned.WriteFiles(ctx)); err != nil {
		return err
	}
	if r.shared.board.Note(health.Problem{Code: health.CodeOptionalFile}, "", writeOptionalFiles(ctx, r)); !r.in.Rotating {
		return nil
	}
	return atomicfile.Remove(r.in.Layout.RotateMarker)
}

// writeOptionalFiles writes what the node can do without, unless that has been done.
func writeOptionalFiles(_ context.Context, r *run) error {
	errs := slices.Clone(r.desired.Target.Skipped)
	if !r.optionalWritten.Load() {
		err := r.desired.Target.WriteOptional()
		r.optionalWritten.Store(err == nil)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return health.Problems{{Severity: health.Warning, Message: "the node runs without a file that it was to write: " + err.Error(), Fix: "correct it, and run `keelson reload`"}}
	}
	return nil
}

func setUpNetwork(ctx context.Context, r *run, _ *supervise.Progress) error {
	return r.shared.network.Ensure(ctx, r.desired.Plan.Network)
}

func setSysctls(_ context.Context, r *run, _ *supervise.Progress) error {
	// The node works without these two, for all but many pods and some add-ons.
	problem := func(code health.Code, fix string) health.Problem {
		return health.Problem{Code: code, Severity: health.Warning, Fix: fix}
	}
	r.shared.board.Note(problem(health.CodeInotifyLimit, "raise fs.inotify.max_user_instances to 8192 on the host"), "cannot raise the inotify limits", r.desired.Target.RaiseFloors())
	r.shared.board.Note(problem(health.CodeRootNotShared, "run `mount --make-rshared /` at each boot"), "cannot make the root mount shared", apply.ShareRoot())
	return r.desired.Target.SetSysctls()
}

func labelFiles(ctx context.Context, r *run, _ *supervise.Progress) error {
	return selinux.Label(ctx, r.in.Layout, r.in.Facts.SELinux.Policy, r.desired.Plan.Labels)
}

// startBalancer does not wait: the balancer listens only once an API server does.
func startBalancer(ctx context.Context, r *run, _ *supervise.Progress) error {
	return r.runner.Ensure(ctx, component.Balancer)
}

func startContainerd(ctx context.Context, r *run, progress *supervise.Progress) error {
	stop := func() error { return r.shared.children.Stop(ctx, component.Containerd) }
	if err := selinux.Stamp(r.in.Layout, r.desired.Target.Processes[component.Containerd].Label != "", stop); err != nil {
		return err
	}
	return r.runner.Start(ctx, progress, component.Containerd)
}

func ensureImages(ctx context.Context, r *run, progress *supervise.Progress) error {
	var specs []images.Spec
	for _, planned := range r.desired.Plan.Images {
		specs = append(specs, images.Spec(planned))
	}
	assembled, err := images.Assemble(specs)
	if err != nil {
		return err
	}
	return progress.Await(ctx, "containerd to take the images", func(ctx context.Context) error { return r.shared.archives.Store.Ensure(ctx, assembled) })
}

func startKubelet(ctx context.Context, r *run, progress *supervise.Progress) error {
	return r.runner.StartKubelet(ctx, progress)
}

func importArchives(ctx context.Context, r *run, progress *supervise.Progress) error {
	return progress.Await(ctx, "the archives in "+r.in.Layout.ImagesDir+" to be imported", r.shared.archives.Sync)
}
