package registration

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// With the key externalIP, the kubelet expects two things of a cloud provider: to set the Node's addresses, and to take away
// the taint with which it registers. Keelson does both.

func (n Node) setAddresses(ctx context.Context) error {
	var addresses []corev1.NodeAddress
	for _, addr := range n.Addresses {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr.String()})
	}
	for addr := range strings.SplitSeq(n.ExternalIP, ",") {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: addr})
	}
	addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: n.Name})
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"addresses": addresses}})
	if err == nil {
		_, err = n.API.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// Initializer takes that taint away from every such Node. A server runs it, since an agent may not change its own taints.
func Initializer(api kubernetes.Interface) controller.Loop {
	const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	core := api.CoreV1()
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
