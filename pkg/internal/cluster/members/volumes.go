package members

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
)

// claimsOn lists the claims whose volumes only the named node can use. It asks the given server's API server.
func (r *Client) claimsOn(ctx context.Context, server netip.Addr, name string) (claims []string, err error) {
	err = r.ask(ctx, server, func(ctx context.Context, api kubernetes.Interface) error {
		volumes, err := api.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
		if err != nil || len(volumes.Items) == 0 {
			return err
		}
		nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err == nil {
			claims = stranded(volumes.Items, nodes.Items, name)
		}
		return err
	})
	return claims, err
}

func stranded(volumes []corev1.PersistentVolume, nodes []corev1.Node, leaving string) (claims []string) {
	for _, volume := range volumes {
		affinity, claim := volume.Spec.NodeAffinity, volume.Spec.ClaimRef
		if affinity == nil || affinity.Required == nil || claim == nil || volume.Status.Phase != corev1.VolumeBound {
			continue
		}
		var users []string
		for _, node := range nodes {
			if fits, _ := schedulinghelpers.MatchNodeSelectorTerms(&node, affinity.Required); fits {
				users = append(users, node.Name)
			}
		}
		if slices.Equal(users, []string{leaving}) {
			claims = append(claims, claim.Namespace+"/"+claim.Name)
		}
	}
	slices.Sort(claims)
	return claims
}
