package components

import (
	"context"

	"keelson.dev/keelson/pkg/internal/cluster/fastboot"
	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// The components of a server.

const kubernetesMains = "k8s.io/kubernetes/cmd/"

func etcd() render.Component {
	return render.Component{
		Name: component.Etcd, ServerOnly: true, Process: render.Input.Etcd, Start: render.OwnStep,
		Program: render.Program{Upstream: "go.etcd.io/etcd/server/v3", Before: etcdlog.CheckCommandLine},
		Ports: func(in render.Input) []render.Port {
			ports := []render.Port{{Number: layout.EtcdClientPort, FromNodes: true}, {Number: layout.EtcdPeerPort, FromNodes: true}}
			if in.EtcdMetrics() {
				ports = append(ports, render.Port{Number: layout.EtcdMetricsPort})
			}
			return ports
		},
		Check: func(ctx context.Context, _ render.Input, probe component.Prober) error { return probe.Etcd(ctx) },
	}
}

func apiServer() render.Component {
	return render.Component{
		Name: component.APIServer, ServerOnly: true, StaticPod: render.Input.APIServer, Start: render.OwnStep,
		Program: render.Program{Upstream: kubernetesMains + component.APIServer},
		Ports:   render.FixedPorts(render.Port{Number: layout.APIPort, FromNodes: true, Bindable: true}),
		Needs:   []string{component.Containerd, component.Kubelet, component.Etcd},
		Check: func(ctx context.Context, in render.Input, probe component.Prober) error {
			return probe.Answers(ctx, in.OwnAPI()+"/readyz")
		},
	}
}

func controllerManager() render.Component {
	return render.Component{
		Name: component.ControllerManager, ServerOnly: true, StaticPod: render.Input.ControllerManager, Start: render.AfterAPIServer,
		Program: render.Program{Upstream: kubernetesMains + component.ControllerManager, Before: fastboot.AwaitOwnLease},
		Ports:   render.FixedPorts(render.Port{Number: layout.ControllerManagerPort}),
		Needs:   []string{component.Containerd, component.Kubelet, component.APIServer},
		Check:   answersAtMetricsAddress(layout.ControllerManagerPort, "/healthz"),
	}
}

func scheduler() render.Component {
	return render.Component{
		Name: component.Scheduler, ServerOnly: true, StaticPod: render.Input.Scheduler, Start: render.AfterAPIServer,
		Wanted:  func(in render.Input) bool { return in.Runs(clusterinfo.Scheduler) },
		Program: render.Program{Upstream: kubernetesMains + component.Scheduler, Before: fastboot.AwaitOwnLease},
		Ports:   render.FixedPorts(render.Port{Number: layout.SchedulerPort}),
		Needs:   []string{component.Containerd, component.Kubelet, component.APIServer},
		Check:   answersAtMetricsAddress(layout.SchedulerPort, "/readyz"),
	}
}

// answersAtMetricsAddress is the check of a component that serves its health on the same port as its metrics.
func answersAtMetricsAddress(port int, path string) func(context.Context, render.Input, component.Prober) error {
	return func(ctx context.Context, in render.Input, probe component.Prober) error {
		return probe.Answers(ctx, layout.URL(in.MetricsAddress(), port)+path)
	}
}

// answersLocally is the check of a health endpoint on the loopback address.
func answersLocally(port int, path string) func(context.Context, render.Input, component.Prober) error {
	return func(ctx context.Context, _ render.Input, probe component.Prober) error {
		return probe.Answers(ctx, "http://"+layout.Local(port)+path)
	}
}
