package components

import (
	"context"
	"fmt"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// The components of every node.

func containerd() render.Component {
	return render.Component{
		Name: component.Containerd, Process: render.Input.Containerd, Start: render.OwnStep,
		Wanted:  func(in render.Input) bool { return in.Config.RuntimeEndpoint == "" },
		Program: render.Program{Upstream: "github.com/containerd/containerd/v2/cmd/containerd"},
		Check:   func(ctx context.Context, _ render.Input, probe component.Prober) error { return probe.Runtime(ctx) },
	}
}

func kubelet() render.Component {
	return render.Component{
		Name: component.Kubelet, Process: render.Input.Kubelet, Start: render.OwnStep,
		Program: render.Program{Upstream: kubernetesMains + component.Kubelet},
		Ports:   render.FixedPorts(render.Port{Number: layout.KubeletHealthPort}, render.Port{Number: layout.KubeletPort, FromNodes: true, Bindable: true}),
		Needs:   []string{component.Containerd},
		Check:   answersLocally(layout.KubeletHealthPort, "/healthz"),
	}
}

func kubeProxy() render.Component {
	return render.Component{
		Name: component.KubeProxy, Process: render.Input.KubeProxy, Start: render.AfterRegistration,
		Wanted:  func(in render.Input) bool { return in.Runs(clusterinfo.KubeProxy) },
		Program: render.Program{Upstream: kubernetesMains + component.KubeProxy},
		Ports:   render.FixedPorts(render.Port{Number: layout.ProxyMetricsPort}, render.Port{Number: layout.ProxyHealthPort}),
		Needs:   []string{component.Balancer},
		Check:   answersLocally(layout.ProxyHealthPort, "/livez"),
	}
}

// balancer is package apiproxy. It is described here, since its program is in the payload and must import little to stay small.
func balancer() render.Component {
	return render.Component{
		Name: component.Balancer, Process: render.Input.Balancer, Start: render.OwnStep,
		Ports: func(in render.Input) []render.Port { return []render.Port{{Number: in.BalancerPort()}} },
		Needs: []string{component.APIServer},
		Check: func(ctx context.Context, in render.Input, probe component.Prober) error {
			if err := probe.Answers(ctx, "https://"+layout.Local(in.BalancerPort())+"/readyz"); err != nil {
				return fmt.Errorf("no API server is ready on port %d of %s; see `keelson logs %s`: %w", layout.APIPort, clusterinfo.Join(probe.Servers()), component.Balancer, err)
			}
			return nil
		},
	}
}
