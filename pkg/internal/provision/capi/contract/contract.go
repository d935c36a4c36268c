// Package contract holds what Cluster API's contract v1beta2 asks of every provider: names, owners, pausing and conditions. It
// imports only Cluster API's types. The module with Cluster API's helpers would also dictate library versions for the node's
// binary.
package contract

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// ValueKey is the key under which a Secret holds a kubeconfig or bootstrap data.
const ValueKey = "value"

// Meta returns the metadata of an object that belongs to a cluster.
func Meta(cluster *clusterv1.Cluster, name string, owner metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: cluster.Namespace, Name: name,
		Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name}, OwnerReferences: []metav1.OwnerReference{owner},
	}
}

// OwnerRef returns the owner reference of an object that is deleted with its Cluster.
func OwnerRef(cluster *clusterv1.Cluster) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: cluster.Name, UID: cluster.UID}
}

// ControllerRef returns a controller reference that does not block the owner's deletion. Blocking would need the right to change
// the owner's finalizers.
func ControllerRef(owner metav1.Object, kind schema.GroupVersionKind) metav1.OwnerReference {
	ref := *metav1.NewControllerRef(owner, kind)
	ref.BlockOwnerDeletion = nil
	return ref
}

// Owner returns the name of the object's owner of a core Cluster API kind, or "".
func Owner(object metav1.Object, kind string) string {
	for _, ref := range object.GetOwnerReferences() {
		if ref.Kind == kind && strings.HasPrefix(ref.APIVersion, clusterv1.GroupVersion.Group+"/") {
			return ref.Name
		}
	}
	return ""
}

// Adopt gives an object back its owner, after a restore has stripped the reference or has given the owner a new UID. It leaves alone
// an object that something else controls.
func Adopt(ctx context.Context, management client.Client, object client.Object, owner metav1.OwnerReference) error {
	isOwner := func(ref metav1.OwnerReference) bool { return ref.Kind == owner.Kind && ref.Name == owner.Name }
	refs := object.GetOwnerReferences()
	if controller := metav1.GetControllerOf(object); controller != nil && !isOwner(*controller) || slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }) {
		return nil
	}
	before := object.DeepCopyObject().(client.Object)
	object.SetOwnerReferences(append(slices.DeleteFunc(refs, isOwner), owner))
	return management.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// Paused reports whether the object or its cluster is paused.
func Paused(cluster *clusterv1.Cluster, object metav1.Object) bool {
	_, annotated := object.GetAnnotations()[clusterv1.PausedAnnotation]
	return annotated || cluster.Spec.Paused != nil && *cluster.Spec.Paused
}

// Reachable reports whether a cluster's infrastructure is ready for machines.
func Reachable(cluster *clusterv1.Cluster) bool {
	provisioned := cluster.Status.Initialization.InfrastructureProvisioned
	return provisioned != nil && *provisioned && cluster.Spec.ControlPlaneEndpoint.IsValid()
}

// Watched reports whether an object is for a manager with this --watch-filter.
func Watched(object metav1.Object, filter string) bool {
	return filter == "" || object.GetLabels()[clusterv1.WatchLabel] == filter
}

// Secrets returns a function that reads the Secrets of one namespace. That function returns nil for a missing Secret.
func Secrets(ctx context.Context, management client.Reader, namespace string) func(string) (map[string][]byte, error) {
	return func(name string) (map[string][]byte, error) {
		var secret corev1.Secret
		if err := management.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret); err != nil {
			return nil, client.IgnoreNotFound(err)
		} else if secret.Data == nil {
			return map[string][]byte{}, nil
		}
		return secret.Data, nil
	}
}

// SetFinalizer adds or removes a finalizer, and changes nothing else of the object.
func SetFinalizer(ctx context.Context, management client.Client, object client.Object, name string, on bool) error {
	changed, change := object.DeepCopyObject().(client.Object), controllerutil.RemoveFinalizer
	if on {
		change = controllerutil.AddFinalizer
	}
	if !change(changed, name) {
		return nil
	}
	return client.IgnoreNotFound(management.Patch(ctx, changed, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})))
}

// Conditions sets an object's conditions for one generation.
type Conditions struct {
	List       *[]metav1.Condition
	Generation int64
}

// Set sets a condition, and reports whether that has changed anything.
func (c Conditions) Set(name string, holds bool, reason, message string) bool {
	const longest = 4096
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return meta.SetStatusCondition(c.List, metav1.Condition{
		Type: name, Status: status, Reason: reason, ObservedGeneration: c.Generation, Message: strings.ToValidUTF8(message[:min(len(message), longest)], ""),
	})
}

// Flag sets a condition whose reason is the condition's name, with "Not" in front if it does not hold.
func (c Conditions) Flag(name string, holds bool, message string) bool {
	if holds {
		return c.Set(name, true, name, message)
	}
	return c.Set(name, false, "Not"+name, message)
}
