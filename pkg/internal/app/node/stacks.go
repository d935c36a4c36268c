package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/nodesetting"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/registration"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/network/nodelb"
	"keelson.dev/keelson/pkg/internal/ops/roles"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/election"
	"keelson.dev/keelson/pkg/internal/stacks/chartobjects"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
	"keelson.dev/keelson/pkg/internal/stacks/helmcharts"
	"keelson.dev/keelson/pkg/internal/stacks/nodesettings"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// A server's part in the stack engine.

// applyStacks ends when this server has been through the stacks once, or sees that another leads.
func applyStacks(ctx context.Context, r *run, progress *supervise.Progress) error {
	if err := progress.Await(ctx, "the cluster to take the stacks' rights and values", bounded(func(ctx context.Context) error {
		// The node cannot wait for these on a leader that may have died.
		if err := r.clients.stacks.Apply(ctx, r.desired.Plan.Stack(render.AccessStack)); err != nil {
			return err
		}
		// Values cannot be half written once the config is loaded.
		_, err := publish(ctx, r, source.Stacks, true)
		return err
	})); err != nil {
		return err
	}
	reached := make(chan struct{})
	done := sync.OnceFunc(func() { close(reached) })
	r.lasting.Go(func() {
		lead := func(ctx context.Context) { leadStacks(ctx, r, done) }
		election.Candidate{API: r.clients.api, Lease: engine.Lease, Node: r.in.Record.NodeName, Lead: lead, Follow: done}.Run(r.life)
	})
	return progress.Await(ctx, "the stacks to be applied", bounded(func(ctx context.Context) error {
		select {
		case <-reached:
			return nil
		case <-ctx.Done():
			return errors.New("no server has been through them yet")
		}
	}))
}

func leadStacks(ctx context.Context, r *run, afterRound func()) {
	report := func(job string, err error) {
		r.shared.board.Note(health.Problem{Code: health.ControllerCode(job), Severity: health.Warning}, "cannot look after the cluster's "+job, err)
	}
	builds := func(ctx context.Context) string {
		if contents := r.contents(ctx); contents != nil {
			return upgrade.CommonBuilds(contents)
		}
		return ""
	}
	var running sync.WaitGroup
	running.Go(func() {
		engine.Controllers{API: r.clients.api, Input: r.desired.Input, Builds: builds, Log: r.shared.log, Report: report}.Run(ctx)
	})
	running.Go(func() { allocate(ctx, r) })
	running.Go(func() { nodelb.Publish(ctx, r.clients.api, nodelb.PolicyOf(r.desired.Input), report) })
	running.Go(func() {
		chartobjects.Run(ctx, r.clients.cluster.Config, r.clients.api, source.NewReader(r.in.Config).Registries, !r.desired.Input.HasStack(helmcharts.Name), report)
	})
	running.Go(func() { controller.Run(ctx, report, registration.RuntimeClasses(r.clients.api)) })
	cluster := r.clients.cluster
	running.Go(func() {
		(&nodesetting.Controller{
			API: cluster.API, Config: cluster.Config, Store: cluster.Store, Secrets: r.desired.Input.Secrets, StoreChanged: &r.shared.storeChanged,
			Disabled: !r.desired.Input.HasStack(nodesettings.Name), Board: &r.shared.board,
		}).Run(ctx, report)
	})
	running.Go(func() {
		roles.Keeper{API: cluster.API, Config: cluster.Config, Servers: func() []clusterinfo.Peer { return r.state.View().Known() }, Changed: &r.shared.nodeChanged}.Run(ctx, report)
	})
	if r.in.Spec.CloudProvider.Name == "" {
		running.Go(func() { controller.Run(ctx, report, registration.Initializer(r.clients.api)) })
	}
	engine.Engine{Cluster: r.clients.stacks, Input: r.desired.Input, Log: r.shared.log, Report: func(err error) {
		report("stacks", err)
		afterRound()
	}}.Lead(ctx)
	report("stacks", nil)
	running.Wait()
}

// stackProblems are the cluster's, so every server shows them. None is an error: the node works without them.
func stackProblems(ctx context.Context, r *run) (problems health.Problems) {
	if !r.in.IsServer() || !r.reached(stepStacks) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	for _, rendered := range r.desired.Plan.Stacks {
		if rendered.PodFailed {
			problems = append(problems, health.Problem{
				Code: health.CodeStackFailed, Severity: health.Warning, Fix: "correct the stack's values in this server's config, and run `keelson reload`",
				Message: fmt.Sprintf("this server cannot render the static pod of the stack %s, and keeps any that it has: %v", rendered.Name, rendered.Err),
			})
		}
	}
	records, _ := r.clients.stacks.Records(ctx) // the API server's failure shows as its own
	problems = append(problems, missingImages(ctx, r, records)...)
	for _, record := range records {
		if record.State == engine.Failed {
			problems = append(problems, health.Problem{
				Code: health.CodeStackFailed, Severity: health.Warning, Fix: "correct it; it is tried again by itself",
				Message: fmt.Sprintf("the stack %s has failed: %s", record.Name, strings.Join(record.Details, "\n")),
			})
		}
		if record.State == engine.Orphaned {
			problems = append(problems, health.Problem{
				Code: health.CodeOrphaned, Severity: health.Warning, Fix: "put it back; or delete it with `keelson stack remove " + record.Name + "`",
				Message: fmt.Sprintf("%s is orphaned, and kept: %s", record.Name, strings.Join(record.Details, "\n")),
			})
		}
		if len(record.Contested) > 0 {
			problems = append(problems, health.Problem{
				Code: health.CodeStackContested, Severity: health.Warning, Fix: "see who does with `keelson kubectl get --show-managed-fields -o yaml`, and make the stack agree with it",
				Message: fmt.Sprintf("something keeps changing %s, so the stack %s puts that back less and less often", strings.Join(record.Contested, ", "), record.Name),
			})
		}
		if len(record.Unused) > 0 {
			problems = append(problems, health.Problem{
				Code: health.CodePatchUnused, Severity: health.Warning, Fix: "correct the patch's kind or name, which `keelson stack render` shows, or remove it",
				Message: fmt.Sprintf("the stack %s has no %s to patch", record.Name, strings.Join(record.Unused, ", ")),
			})
		}
	}
	return problems
}

func missingImages(ctx context.Context, r *run, records []engine.Record) (problems health.Problems) {
	for _, missing := range r.clients.stacks.MissingImages(ctx, records) {
		problems = append(problems, health.Problem{
			Code: health.CodeStackImage, Severity: health.Warning,
			Message: fmt.Sprintf("the stack %s needs the image %s, which cannot be pulled on %s", missing.Stack, missing.Image, strings.Join(missing.Nodes, ", ")),
			Fix: fmt.Sprintf("run `keelson image check %s` there to see why. For an offline site, run `keelson bundle --required --config CONFIG keelson-site` "+
				"on a host that reaches the registry, and `keelson upgrade --cluster keelson-site` here; or `keelson image import ARCHIVE` on each node", missing.Image),
		})
	}
	return problems
}
