// Package node composes the layers below it into a running server or agent: it joins a cluster, surveys
// the host, renders the plan, runs the start-up graph, and then keeps the node as planned and reports on it.
package node

import (
	"slices"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
)

const membershipStep = "membership"

// steps is the start-up graph of a node. There is no other: a first boot, a start after a power cut,
// a start beside running children and a reload all run it, and each step does only what is left to do.
func (p *pass) steps() []supervise.Step {
	after := func(names ...string) []string { return names }
	// A new cluster's kubelet has no pod until it is given the static ones.
	forPods := "system images"
	if p.isServer() && !p.record.Created && !p.record.Joins() {
		forPods = component.Containerd
	}
	onHost := []supervise.Step{
		{Name: "identity", Run: p.saveIdentity},
		{Name: "programs", After: after("identity"), Run: p.installPrograms},
		{Name: "files", After: after("identity"), Run: p.writeFiles},
		{Name: "network", After: after("identity"), Run: p.setUpNetwork},
		{Name: "sysctls", After: after("identity"), Run: p.setSysctls},
		{Name: "metrics", After: after("identity"), Run: p.serveMetrics},
		{Name: "labels", After: after("programs", "files"), Run: p.label},

		{Name: component.Balancer, After: after("labels"), Run: p.startBalancer},
		{Name: component.Containerd, After: after("labels"), Run: p.startContainerd},
		{Name: "system images", After: after(component.Containerd), Run: p.ensureImages},
		{Name: "registries", After: after("labels"), Run: p.child(component.RegistryRelay)},
		{Name: component.Kubelet, After: after(forPods, "registries", "network", "sysctls", component.Balancer), Run: p.startKubelet},
		{Name: "image archives", After: after("system images"), Run: p.importArchives},
	}
	toCluster := []supervise.Step{
		{Name: "servers", After: after(component.Balancer), Run: p.await(component.Balancer)},
		{Name: "registration", After: after("servers", component.Kubelet), Run: p.register},
	}
	if p.isServer() {
		toCluster = []supervise.Step{
			{Name: "other servers", After: after("identity"), Run: p.holdForRestore},
			{Name: component.Etcd, After: after("labels", "other servers"), Run: p.startEtcd},
			{Name: membershipStep, After: after(component.Etcd), Run: p.takePlace},
			{Name: "static pods", After: after(membershipStep, component.Kubelet, "system images"), Run: p.writeStaticPods},
			{Name: component.APIServer, After: after("static pods"), Run: p.await(component.APIServer)},
			{Name: "head start", After: after("static pods"), Run: p.giveHeadStart},
			{Name: component.ControllerManager, After: after(component.APIServer), Run: p.await(component.ControllerManager)},
			{Name: component.Scheduler, After: after(component.APIServer), Run: p.await(component.Scheduler)},
			{Name: "stacks", After: after(component.APIServer), Run: p.applyStacks},
			{Name: "operator", After: after("stacks"), Run: p.startOperator},
			{Name: component.Dashboard, After: after(component.Etcd), Run: p.serveDashboard},
			{Name: "former nodes", After: after(component.APIServer), Run: p.forgetFormerNodes},
			{Name: "registration", After: after("former nodes"), Run: p.register},
		}
	}
	all := slices.Concat(onHost, toCluster, []supervise.Step{
		{Name: component.KubeProxy, After: after("registration"), Run: p.child(component.KubeProxy)},
		{Name: "pod network", After: after("registration"), Run: p.setUpPodNetwork},
		{Name: component.ImageShare, After: after("registration"), Run: p.child(component.ImageShare)},
		{Name: "kubelet certificate", After: after("registration"), Run: p.awaitServingCertificate},
		{Name: "node ready", After: after("pod network"), Run: p.awaitNodeReady},
		{Name: "cluster DNS", After: after("node ready", component.KubeProxy), Run: p.awaitDNS},
	})
	started := after(component.KubeProxy, "pod network", component.ImageShare)
	if p.isServer() {
		started = append(started, component.ControllerManager, component.Scheduler)
	}
	all = append(all, supervise.Step{Name: trialStep, After: started, Run: p.keepChange})
	if p.onTrial || p.origin.Committing != "" {
		all = append(all, supervise.Step{Name: "trial", After: after("cluster DNS", trialStep), Run: p.keepBuild})
	}
	return all
}
