// Package metricstargets renders the stack that lets Prometheus find the control plane. The objects are in
// manifests/control-plane-metrics. A node with this stack has its components listen for metrics on the node's address.
package metricstargets

import (
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// Name is the stack's name.
const Name = "control-plane-metrics"

// Render is the stack's StackFunc.
func Render(c stack.Context) (map[string][]byte, error) {
	var etcd, proxy appsv1.DaemonSet
	files, err := addon.Load(Name, addon.Objects{"etcd.yaml": &etcd, "kube-proxy.yaml": &proxy})
	if err != nil {
		return nil, err
	}
	for _, set := range []*appsv1.DaemonSet{&etcd, &proxy} {
		set.Spec.Template.Spec.Containers[0].Image = c.StubImage
		addon.SetHostPath(&set.Spec.Template.Spec, "executable", path.Join(c.PayloadDir, "pause"))
	}
	if slices.Contains(c.Disabled, "kube-proxy") {
		return files.Render("kube-proxy.yaml")
	}
	return files.Render()
}
