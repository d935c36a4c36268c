package workload

import (
	"context"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
)

// Claim says which machine starts a cluster. It is stored in a ConfigMap, because `clusterctl move` does not move an object's status.
type Claim struct {
	Machine string
	// Founded is set for good once the cluster has answered.
	Founded bool

	stored *corev1.ConfigMap
}

// ReadClaim reads a cluster's claim. It returns an empty claim if none is stored.
func ReadClaim(ctx context.Context, management client.Client, cluster *clusterv1.Cluster) (Claim, error) {
	stored := &corev1.ConfigMap{ObjectMeta: contract.Meta(cluster, cluster.Name+"-keelson-founder", contract.OwnerRef(cluster))}
	err := client.IgnoreNotFound(management.Get(ctx, client.ObjectKeyFromObject(stored), stored))
	if err == nil && stored.ResourceVersion != "" {
		err = contract.Adopt(ctx, management, stored, contract.OwnerRef(cluster))
	}
	seen := cluster.Status.Initialization.ControlPlaneInitialized
	return Claim{Machine: stored.Data["machine"], Founded: stored.Data["founded"] == "true" || seen != nil && *seen, stored: stored}, err
}

// Store saves the claim. It fails if another writer has stored a claim since this one was read.
func (c Claim) Store(ctx context.Context, management client.Client) error {
	data := map[string]string{"version": "1", "machine": c.Machine, "founded": strconv.FormatBool(c.Founded)}
	if maps.Equal(c.stored.Data, data) {
		return nil
	} else if c.stored.Data = data; c.stored.ResourceVersion == "" {
		return management.Create(ctx, c.stored)
	}
	return management.Update(ctx, c.stored)
}
