package node

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// For the key externalIP, Keelson does the two things that the kubelet then expects of a cloud provider.

func (p *pass) setAddresses(ctx context.Context) error {
	var addresses []corev1.NodeAddress
	for _, addr := range p.record.Addresses() {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr.String()})
	}
	for addr := range strings.SplitSeq(p.spec.ExternalIP, ",") {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: addr})
	}
	addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: p.record.NodeName})
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"addresses": addresses}})
	if err == nil {
		_, err = p.clients.api.CoreV1().Nodes().Patch(ctx, p.record.NodeName, "application/merge-patch+json", patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// initializeNodes takes away the taint with which such a kubelet registers, and which an agent may not touch.
func (p *pass) initializeNodes() controller.Loop {
	const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	core := p.clients.api.CoreV1()
	return controller.Loop{
		Name: "external addresses", Sources: []controller.Source{{Client: core.RESTClient(), Resource: "nodes", Example: new(corev1.Node), Labels: render.ExternalIPLabel}},
		Sync: func(ctx context.Context) error {
			nodes, err := core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: render.ExternalIPLabel})
			if err != nil {
				return err
			}
			for _, node := range nodes.Items {
				before := len(node.Spec.Taints)
				if node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitialized }); len(node.Spec.Taints) < before {
					_, failed := core.Nodes().Update(ctx, &node, metav1.UpdateOptions{})
					err = errors.Join(err, failed)
				}
			}
			return err
		},
	}
}
