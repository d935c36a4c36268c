package manifest

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// HoldsData reports whether deleting an object of this kind can delete a volume's data.
func HoldsData(kind schema.GroupKind) bool {
	return kind.Group == "" && slices.Contains([]string{"Namespace", "PersistentVolume", "PersistentVolumeClaim"}, kind.Kind)
}

// IsDefinition reports whether the kind is a CRD. Deleting a CRD deletes all objects of the kind that it defines.
func IsDefinition(kind schema.GroupKind) bool {
	return kind == schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
}

// Images lists the images of the containers and image volumes in objects of any kind.
func Images(objects []Object) []string {
	found := map[string]bool{}
	var walk func(parent string, value any)
	walk = func(parent string, value any) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				walk(parent, item)
			}
		case map[string]any:
			field := map[string]string{"containers": "image", "initContainers": "image", "image": "reference"}[parent]
			if name, _ := value[field].(string); field != "" && name != "" {
				found[name] = true
			}
			for key, item := range value {
				walk(key, item)
			}
		}
	}
	for _, object := range objects {
		walk("", object.Object)
	}
	return slices.Sorted(maps.Keys(found))
}

// DropGathered removes the rules from an aggregated ClusterRole. Applying a rules field, even an empty list, would wipe the aggregated
// rules.
func DropGathered(object *unstructured.Unstructured) {
	if object.GroupVersionKind().GroupKind() == (schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}) && object.Object["aggregationRule"] != nil {
		delete(object.Object, "rules")
	}
}
