package engine

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// claimOwners returns the objects whose deletion would make the garbage collector delete a PersistentVolumeClaim. It maps each
// object to the name of that claim.
func (c *Cluster) claimOwners(ctx context.Context) (map[types.UID]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	claims, err := c.metadata.Resource(schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	owners := map[types.UID]string{}
	for _, claim := range claims.Items {
		for queue := claim.OwnerReferences; len(queue) > 0 && claim.DeletionTimestamp == nil; queue = queue[1:] {
			owner := queue[0]
			if owners[owner.UID] != "" {
				continue
			}
			owners[owner.UID] = claim.Namespace + "/" + claim.Name
			// The client leaves the namespace out for a kind that has none.
			live, err := c.get(ctx, Ref{schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group, owner.Kind, claim.Namespace, owner.Name})
			if err == nil {
				queue = slices.Concat(queue, live.GetOwnerReferences())
			} else if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
				return nil, err
			}
		}
	}
	return owners, nil
}

// OwningClaims returns the objects among the given ones that own a PersistentVolumeClaim.
func (c *Cluster) OwningClaims(ctx context.Context, refs []Ref) (owning []Orphan, err error) {
	if len(refs) == 0 {
		return nil, nil
	}
	owners, err := c.claimOwners(ctx)
	if err != nil || len(owners) == 0 {
		return nil, err
	}
	for _, ref := range refs {
		live, err := c.get(ctx, ref)
		if err != nil && !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return nil, err
		} else if err == nil && owners[live.GetUID()] != "" {
			owning = append(owning, Orphan{ref, "it owns the claim " + owners[live.GetUID()]})
		}
	}
	return owning, nil
}

// sparedAnnotation says that the engine, and not the user, has set Helm's resource policy on an object.
const sparedAnnotation = "keelson.dev/spared"

// spare keeps Helm from deleting an object in an upgrade.
func (c *Cluster) spare(ctx context.Context, ref Ref) error {
	live, err := c.get(ctx, ref)
	if err != nil || live.GetAnnotations()[helmKeepAnnotation] == "keep" {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"keep",%q:"true"}}}`, helmKeepAnnotation, sparedAnnotation)
	return c.client.Patch(ctx, live, client.RawPatch(types.MergePatchType, patch))
}
