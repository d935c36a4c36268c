package render

import (
	"slices"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/stack"
)

// The stack kube-vip renders kube-vip. This file has what a server must know to guard the addresses that kube-vip adds.

// These values are also in manifests/kube-vip. A test keeps the two places equal.
const (
	KubeVIPUser      = "keelson:kube-vip"
	VIPAPILease      = "keelson-vip-api"
	VIPServicesLease = "keelson-vip-services"
	VIPLeaseSeconds  = 8
)

// VIP lists the addresses that a server's kube-vip may put on the host, and the link that gets them.
type VIP struct {
	Link    string
	Address string
	Pool    []string
}

// WantsVIP reports whether the config asks for floating addresses.
func WantsVIP(spec v1.Spec) bool { return spec.VIP.Address != "" || len(spec.VIP.Pool) > 0 }

// ClusterHasVIP reports whether the cluster's servers are to run kube-vip.
func (in Input) ClusterHasVIP() bool { return WantsVIP(in.Config) && in.HasStack(component.KubeVIP) }

// addVIP tells the plan which addresses kube-vip may add. A build without the stack removes kube-vip, because nothing would
// guard those addresses.
func (in Input) addVIP(plan *Plan) {
	if in.ClusterHasVIP() && !slices.Contains(in.BlockedPods, component.KubeVIP) {
		plan.VIP = VIP{Link: in.stackServer(component.KubeVIP).VIPLink, Address: in.Config.VIP.Address, Pool: in.Config.VIP.Pool}
	} else if !slices.ContainsFunc(in.Stacks, func(d stack.Definition) bool { return d.Name == component.KubeVIP }) {
		plan.Absent = append(plan.Absent, StackPodFiles(in.Layout, component.KubeVIP)...)
	}
}
