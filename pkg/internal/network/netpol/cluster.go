package netpol

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// cluster holds everything that the rules depend on. Its lists are not sorted.
type cluster struct {
	policies   []*networkingv1.NetworkPolicy
	pods       []*pod
	namespaces []*namespace
	// links are the links of this node's pods.
	links []podLink
}

// pod holds the parts of a Pod that policies depend on. Every node keeps this for every pod in the cluster.
type pod struct {
	metav1.ObjectMeta
	node string
	// uid is the UID by which the runtime knows the pod.
	uid string
	// started is in Unix seconds, and decides between pods that claim one address.
	started   int64
	addresses []netip.Addr
	ports     []namedPort
}

type namedPort struct {
	name     string
	protocol protocol
	number   int32
}

type namespace struct{ metav1.ObjectMeta }

// trim is the informers' transform, which drops unused fields. It may be called again on its own result.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		return trimPod(o), nil
	case *corev1.Namespace:
		kept := &namespace{identity(o.ObjectMeta)}
		kept.Labels = o.Labels
		return kept, nil
	case *networkingv1.NetworkPolicy:
		return &networkingv1.NetworkPolicy{ObjectMeta: identity(o.ObjectMeta), Spec: o.Spec}, nil
	}
	return object, nil
}

func identity(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, ResourceVersion: meta.ResourceVersion}
}

func trimPod(full *corev1.Pod) *pod {
	p := &pod{ObjectMeta: identity(full.ObjectMeta)}
	// A finished pod's status still shows the address that it has given back.
	if full.Spec.HostNetwork || full.Status.Phase == corev1.PodSucceeded || full.Status.Phase == corev1.PodFailed {
		return p
	}
	for _, ip := range full.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			p.addresses = append(p.addresses, address.Unmap().WithZone(""))
		}
	}
	// A static pod runs under a different UID than its mirror pod in the API.
	p.uid = cmp.Or(full.Annotations[corev1.MirrorPodAnnotationKey], string(full.UID))
	p.Labels, p.node, p.started = full.Labels, full.Spec.NodeName, full.CreationTimestamp.Unix()
	if full.Status.StartTime != nil {
		// Prefer the start time: a pod can wait a long time for a node, and gets its address only then.
		p.started = full.Status.StartTime.Unix()
	}
	sidecars := slices.DeleteFunc(slices.Clone(full.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	for _, container := range slices.Concat(full.Spec.Containers, sidecars) {
		for _, port := range container.Ports {
			if number, known := protocolOf(port.Protocol); known && port.Name != "" {
				p.ports = append(p.ports, namedPort{port.Name, number, port.ContainerPort})
			}
		}
	}
	return p
}
