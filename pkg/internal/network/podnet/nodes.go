package podnet

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	informersv1 "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// peer holds what routing needs to know about a node. subnets and addresses have one entry per family, in the same order.
type peer struct {
	name      string
	subnets   []netip.Prefix
	addresses []netip.Addr
}

// peerOf returns false until the Node has a subnet and an address of each family.
func peerOf(node *corev1.Node) (peer, bool) {
	p := peer{name: node.Name}
	for _, text := range node.Spec.PodCIDRs {
		subnet, err := netip.ParsePrefix(text)
		if err != nil {
			return p, false
		}
		p.subnets = append(p.subnets, subnet)
		for _, addr := range clusterinfo.AddressesOf(node) {
			if addr.Is4() == subnet.Addr().Is4() {
				p.addresses = append(p.addresses, addr)
			}
		}
	}
	return p, len(p.subnets) > 0 && len(p.subnets) == len(p.addresses)
}

// nodes follows the cluster's Nodes.
type nodes struct {
	informer cache.SharedIndexInformer
	podCIDR  clusterinfo.Ranges
	// changed holds a value if a Node has changed since the last value was received.
	changed chan struct{}
}

func watchNodes(client kubernetes.Interface, podCIDR clusterinfo.Ranges) *nodes {
	n := &nodes{podCIDR: podCIDR, informer: informersv1.NewNodeInformer(client, 0, nil), changed: make(chan struct{}, 1)}
	// SetTransform and AddEventHandler fail only on an informer that has been started.
	_ = n.informer.SetTransform(func(object any) (any, error) {
		if node, ok := object.(*corev1.Node); ok {
			object = &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{
					Name: node.Name, ResourceVersion: node.ResourceVersion, CreationTimestamp: node.CreationTimestamp,
					Annotations: map[string]string{clusterinfo.ProvidedAddresses: node.Annotations[clusterinfo.ProvidedAddresses]},
				},
				Spec: corev1.NodeSpec{PodCIDRs: node.Spec.PodCIDRs}, Status: corev1.NodeStatus{Addresses: node.Status.Addresses},
			}
		}
		return object, nil
	})
	signal := func(any) {
		select {
		case n.changed <- struct{}{}:
		default:
		}
	}
	_, _ = n.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: signal, DeleteFunc: signal, UpdateFunc: func(_, node any) { signal(node) }})
	return n
}

func (n *nodes) run(ctx context.Context) { n.informer.RunWithContext(ctx) }

func (n *nodes) peers() map[string]peer {
	var all []*corev1.Node
	for _, object := range n.informer.GetStore().List() {
		if node, ok := object.(*corev1.Node); ok {
			all = append(all, node)
		}
	}
	return routable(all, n.podCIDR)
}

// routable returns the nodes to route to. It leaves out a Node whose subnet is outside the cluster's ranges or overlaps an older
// Node's subnet. A kubelet may name its own subnet when it registers, and must not be able to attract other nodes' traffic that way.
func routable(all []*corev1.Node, podCIDR clusterinfo.Ranges) map[string]peer {
	slices.SortFunc(all, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	peers := map[string]peer{}
	var taken []netip.Prefix
	for _, node := range all {
		p, complete := peerOf(node)
		sound := slices.EqualFunc(p.subnets, podCIDR, func(subnet, whole netip.Prefix) bool {
			return whole.Contains(subnet.Addr()) && subnet.Bits() >= whole.Bits() && !slices.ContainsFunc(taken, subnet.Overlaps)
		})
		if sound {
			taken = append(taken, p.subnets...)
		}
		if sound && complete {
			peers[p.name] = p
		}
	}
	return peers
}

func (n *nodes) await(ctx context.Context, name string) (peer, error) {
	for {
		if own, ok := n.peers()[name]; ok {
			return own, nil
		}
		select {
		case <-ctx.Done():
			return peer{}, ctx.Err()
		case <-n.changed:
		}
	}
}
