package imageshare

import (
	"context"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

const name = "image-share"

// Component describes the child.
func Component() render.Component {
	return render.Component{
		Name: name, Wanted: render.Input.SharesImages, Process: process, Program: render.Program{Main: Main}, Start: render.AfterRegistration,
		Ports: render.FixedPorts(render.Port{Number: layout.SharePort, FromNodes: true}),
		Check: func(ctx context.Context, in render.Input, probe component.Prober) error {
			return probe.Dial(ctx, in.Node.Address(), layout.SharePort)
		},
	}
}

func process(in render.Input) render.Process {
	at, kubeconfig := in.Layout.PKI, in.Layout.Kubeconfig(component.PodNetwork)
	return in.Child(name, map[string]string{
		"address": in.Node.Address().String(), "containerd": in.Layout.ContainerdSocket, "kubeconfig": kubeconfig,
		"ca": at("ca.crt"), "serving": at("kubelet"), "client": at(component.Balancer),
	}, kubeconfig, at("ca.crt"), at("kubelet.crt"), at(component.Balancer+".crt"))
}
