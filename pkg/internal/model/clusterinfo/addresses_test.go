package clusterinfo

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestACloudDoesNotMoveANodesAddress(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
		{Type: corev1.NodeExternalIP, Address: "203.0.113.1"}, {Type: corev1.NodeInternalIP, Address: "10.0.0.1"}, {Type: corev1.NodeInternalIP, Address: "fd00::1"},
	}}}
	for provided, want := range map[string]string{"": "10.0.0.1,fd00::1", "203.0.113.1": "203.0.113.1,fd00::1", "127.0.0.1,x": "10.0.0.1,fd00::1"} {
		if node.Annotations = map[string]string{ProvidedAddresses: provided}; Join(AddressesOf(node)) != want {
			t.Errorf("with %q: got %v, want %s", provided, AddressesOf(node), want)
		}
	}
}
