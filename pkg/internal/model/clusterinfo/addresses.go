package clusterinfo

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ProvidedAddresses is the annotation in which a kubelet keeps its own addresses when a cloud's controller sets the Node's.
const ProvidedAddresses = "alpha.kubernetes.io/provided-node-ip"

// AddressesOf returns the addresses at which other nodes reach a node. A cloud's controller may call those external, and name
// others as internal.
func AddressesOf(node *corev1.Node) (addresses []netip.Addr) {
	texts := strings.Split(node.Annotations[ProvidedAddresses], ",")
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			texts = append(texts, address.Address)
		}
	}
	for _, text := range texts {
		if addr, _ := netip.ParseAddr(text); Usable(addr) && !slices.ContainsFunc(addresses, func(has netip.Addr) bool { return has.Is4() == addr.Is4() }) {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}
