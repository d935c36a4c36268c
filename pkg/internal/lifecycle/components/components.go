// Package components lists the programs that a node supervises. Upstream's programs are described here, and each of
// Keelson's own in its own package. To add one, write a function that returns its render.Component, and name it in All.
package components

import (
	"keelson.dev/keelson/pkg/internal/network/imageshare"
	"keelson.dev/keelson/pkg/internal/network/podnet"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// All lists every component, each after those that it needs. `keelson status` shows them in this order.
func All() []render.Component {
	return []render.Component{
		containerd(),
		etcd(),
		kubelet(),
		apiServer(),
		controllerManager(),
		scheduler(),
		balancer(),
		kubeProxy(),
		podnet.Component(),
		registryproxy.Component(),
		imageshare.Component(),
	}
}

// Children names the components that run as the supervisor's children.
func Children() []string { return names(func(c render.Component) bool { return c.Process != nil }) }

// StaticPods names the components that run as static pods.
func StaticPods() []string { return names(func(c render.Component) bool { return c.StaticPod != nil }) }

func names(is func(render.Component) bool) (found []string) {
	for _, c := range All() {
		if is(c) {
			found = append(found, c.Name)
		}
	}
	return found
}
