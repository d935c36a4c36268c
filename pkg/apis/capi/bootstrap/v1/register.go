// Package v1 has the resources of Keelson's bootstrap provider for Cluster API. See docs/reference/cluster-api.md.
//
// +groupName=bootstrap.cluster.x-k8s.io
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of the resources.
var GroupVersion = schema.GroupVersion{Group: "bootstrap.cluster.x-k8s.io", Version: "v1"}

// AddToScheme registers them.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, new(KeelsonConfig), new(KeelsonConfigList), new(KeelsonConfigTemplate), new(KeelsonConfigTemplateList))
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
