package engine

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/model/manifest"
)

// keepAnnotation, with the value "keep", spares an object. Helm's annotation has the same effect.
const keepAnnotation, helmKeepAnnotation = "keelson.dev/resource-policy", "helm.sh/resource-policy"

var errObjectsLeaving = errors.New("its objects are still being deleted")

// pruneOrder is the reverse of the order of applying. Leases go last, because a pod that still has its rights would make its Lease
// again.
func pruneOrder(refs []Ref) []Ref {
	last := func(r Ref) int { return map[string]int{"Lease": 1}[r.Kind] }
	return slices.SortedStableFunc(slices.Values(refs), func(a, b Ref) int {
		if last(a) != last(b) {
			return last(a) - last(b)
		}
		return compareKinds(b.groupKind(), a.groupKind())
	})
}

// doomed looks up an object that a unit no longer has. It returns nil if the object is gone or belongs to somebody else now. keep
// is the reason to keep the object, if there is one.
func (c *Cluster) doomed(ctx context.Context, unit string, ref Ref) (live *unstructured.Unstructured, keep string, err error) {
	live, err = c.get(ctx, ref)
	switch {
	case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		return nil, "", nil
	case err != nil:
		return nil, "", err
	// People disable a stack in order to install their own, often under the same names.
	case live.GetLabels()[Label] != labelOf(unit), live.GetDeletionTimestamp() != nil:
		return nil, "", nil
	case manifest.HoldsData(ref.groupKind()):
		return live, "it may hold data", nil
	case ref.groupKind() == schema.GroupKind{Kind: "Node"}:
		return live, "it is a node", nil
	case live.GetAnnotations()[keepAnnotation] == "keep", live.GetAnnotations()[helmKeepAnnotation] == "keep" && live.GetAnnotations()[sparedAnnotation] == "":
		return live, "its resource policy says so", nil
	case manifest.IsDefinition(ref.groupKind()):
		keep, err = c.inUse(ctx, live)
	}
	return live, keep, err
}

func (c *Cluster) inUse(ctx context.Context, definition *unstructured.Unstructured) (keep string, err error) {
	group, _, _ := unstructured.NestedString(definition.Object, "spec", "group")
	plural, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "plural")
	versions, _, _ := unstructured.NestedSlice(definition.Object, "spec", "versions")
	for _, item := range versions {
		version, _ := item.(map[string]any)
		name, _ := version["name"].(string)
		if version["served"] != true {
			continue
		}
		list, err := c.metadata.Resource(schema.GroupVersionResource{Group: group, Version: name, Resource: plural}).List(ctx, metav1.ListOptions{Limit: 100})
		switch {
		case err != nil:
			return "", err
		case slices.ContainsFunc(list.Items, func(o metav1.PartialObjectMetadata) bool { return o.DeletionTimestamp == nil }):
			return "there are objects of its kind", nil
		case len(list.Items) > 0:
			return "", errObjectsLeaving
		}
		return "", nil
	}
	return "its objects cannot be listed", nil
}

// delete deletes an object that doomed has returned.
func (c *Cluster) delete(ctx context.Context, live *unstructured.Unstructured) error {
	err := c.client.Delete(ctx, live, client.Preconditions{UID: new(live.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	return client.IgnoreNotFound(err)
}
