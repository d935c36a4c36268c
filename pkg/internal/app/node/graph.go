package node

import (
	"context"
	"fmt"
	"slices"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// The steps that other code refers to. A component's step has the component's name.
const (
	stepIdentity     = "identity"
	stepFiles        = "files"
	stepNetwork      = "network"
	stepLabels       = "labels"
	stepArchives     = "image archives"
	stepMembership   = "membership"
	stepStaticPods   = "static pods"
	stepStacks       = "stacks"
	stepRegistration = "registration"
	stepChanges      = "changes"
)

// startUpGraph lists a node's steps. There is no other way to start: a first boot, a start after a power cut, a start beside
// running children and a reload all run these, and each step does only what is left to do.
func startUpGraph(r *run) ([]supervise.Step, error) {
	var all []supervise.Step
	step := func(name string, do stepFunc, after ...string) {
		all = append(all, supervise.Step{Name: name, After: after, Run: func(ctx context.Context, progress *supervise.Progress) error { return do(ctx, r, progress) }})
	}
	// startAll adds the components that start at one point, and returns their names.
	startAll := func(when render.Start, after string) (names []string) {
		for _, c := range r.desired.Input.Components {
			if c.Start == when && (r.in.IsServer() || !c.ServerOnly) {
				step(c.Name, start(c), after)
				names = append(names, c.Name)
			}
		}
		return names
	}

	step(stepIdentity, saveIdentity)
	step("programs", installPrograms, stepIdentity)
	step(stepFiles, writeFiles, stepIdentity)
	step(stepNetwork, setUpNetwork, stepIdentity)
	step("sysctls", setSysctls, stepIdentity)
	step("metrics", serveMetrics, stepIdentity)
	step(stepLabels, labelFiles, "programs", stepFiles)

	step(component.Balancer, startBalancer, stepLabels)
	step(component.Containerd, startContainerd, stepLabels)
	step("system images", ensureImages, component.Containerd)
	forPods := "system images"
	if r.in.IsServer() && !r.in.Record.Created && !r.in.Record.Joins() {
		forPods = component.Containerd // a new cluster's kubelet has no pod until it is given the static ones
	}
	step(component.Kubelet, startKubelet, append(startAll(render.BeforeKubelet, stepLabels), forPods, stepNetwork, "sysctls", component.Balancer)...)
	step(stepArchives, importArchives, "system images")

	var started []string
	if r.in.IsServer() {
		step("other servers", holdForRestore, stepIdentity)
		step(component.Etcd, startEtcd, stepLabels, "other servers")
		step(stepMembership, takePlace, component.Etcd)
		step(stepStaticPods, startStaticPods, stepMembership, component.Kubelet, "system images")
		step(component.APIServer, await(component.APIServer), stepStaticPods)
		step("head start", giveHeadStart, stepStaticPods)
		started = startAll(render.AfterAPIServer, component.APIServer)
		step(stepStacks, applyStacks, component.APIServer)
		step("operator", startOperator, stepStacks)
		step(component.Dashboard, serveDashboard, component.Etcd)
		step("former nodes", forgetFormerNodes, component.APIServer)
		step(stepRegistration, register, "former nodes")
	} else {
		step("servers", await(component.Balancer), component.Balancer)
		step(stepRegistration, register, "servers", component.Kubelet)
	}

	started = append(started, startAll(render.AfterRegistration, stepRegistration)...)
	step("free ports", reportPorts, stepRegistration)
	step("pod subnet", writePodNetwork, component.PodNetwork)
	step("kubelet certificate", awaitKubeletCertificate, stepRegistration)
	step("node ready", awaitNodeReady, "pod subnet")
	step("cluster DNS", awaitDNS, "node ready", component.KubeProxy)
	step(stepChanges, keepChange, append(started, "pod subnet")...)
	if r.shared.onTrial || r.in.Origin.Committing != "" {
		step("trial", keepBuild, "cluster DNS", stepChanges)
	}

	for _, c := range r.desired.Input.Components {
		if r.desired.Input.Wants(c) && !slices.ContainsFunc(all, func(s supervise.Step) bool { return s.Name == c.Name }) {
			return nil, fmt.Errorf("no step starts the component %q", c.Name)
		}
	}
	return all, nil
}

// stepFunc is the body of a step.
type stepFunc func(context.Context, *run, *supervise.Progress) error

// start is the step of a component that needs nothing special.
func start(c render.Component) stepFunc {
	if c.StaticPod != nil {
		return await(c.Name)
	}
	return func(ctx context.Context, r *run, progress *supervise.Progress) error {
		return r.runner.Start(ctx, progress, c.Name)
	}
}

func await(name string) stepFunc {
	return func(ctx context.Context, r *run, progress *supervise.Progress) error {
		return r.runner.Await(ctx, progress, name)
	}
}
