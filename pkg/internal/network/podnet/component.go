package podnet

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Component describes the child.
func Component() render.Component {
	return render.Component{
		Name: component.PodNetwork, Process: process, Program: render.Program{Main: Main}, Start: render.AfterRegistration,
		Wanted: func(in render.Input) bool { return in.Node.HasFlannel() },
		Ports: func(in render.Input) []render.Port {
			ports := []render.Port{{Number: layout.PodNetworkHealthPort}}
			if in.Node.FlannelBackend == clusterinfo.VXLAN {
				ports = append(ports, render.Port{Number: layout.VXLANPort, UDP: true, FromNodes: true})
			}
			return ports
		},
		Needs: []string{component.Balancer, component.ControllerManager},
		Check: func(ctx context.Context, _ render.Input, probe component.Prober) error {
			_, err := ask(ctx, probe)
			return err
		},
		Warnings: staleRules,
	}
}

func process(in render.Input) render.Process {
	kubeconfig, network := in.Layout.Kubeconfig(component.PodNetwork), in.Network()
	args := map[string]string{
		"kubeconfig":     kubeconfig,
		"node":           in.Node.Name,
		"addresses":      clusterinfo.Join(in.Node.Addresses),
		"link":           network.Link,
		"pod-cidr":       in.Node.PodCIDR.String(),
		"service-cidr":   in.Node.ServiceCIDR.String(),
		"cni-cache":      in.Layout.CNICacheDir,
		"mtu":            strconv.Itoa(in.PodMTU()),
		"backend":        in.Node.FlannelBackend,
		"network-policy": strconv.FormatBool(network.Policy),
		"health":         layout.Local(layout.PodNetworkHealthPort),
	}
	if len(network.Routed) > 0 {
		args["routed-networks"] = network.Routed.String()
	}
	return in.Child(component.PodNetwork, args, kubeconfig)
}

// ask reads the child's health endpoint, which says in words what is wrong.
func ask(ctx context.Context, probe component.Prober) (warning string, err error) {
	status, body, err := probe.Get(ctx, "http://"+layout.Local(layout.PodNetworkHealthPort)+"/healthz")
	text := strings.TrimSpace(string(body))
	if err == nil && status != http.StatusOK {
		return "", errors.New(text)
	}
	return text, err
}

func staleRules(ctx context.Context, probe component.Prober) health.Problems {
	warning, _ := ask(ctx, probe) // the check reports a failure
	if warning == "" {
		return nil
	}
	return health.Problems{{
		Code: health.CodeNetworkPolicyStale, Severity: health.Warning, Message: warning,
		Fix: "the last rules stay, and follow again when the API answers; see `keelson logs " + component.PodNetwork + "`",
	}}
}
