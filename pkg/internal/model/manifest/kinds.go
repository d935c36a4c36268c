package manifest

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// HoldsData is true of the kinds whose deletion can take a volume's data with it.
func HoldsData(kind schema.GroupKind) bool {
	return kind.Group == "" && slices.Contains([]string{"Namespace", "PersistentVolume", "PersistentVolumeClaim"}, kind.Kind)
}

// IsDefinition is true of the kind whose deletion takes all objects of another with it.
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

// DropGathered takes the rules out of a ClusterRole that gathers them from others. To apply any, even none, would empty it.
func DropGathered(object *unstructured.Unstructured) {
	if object.GroupVersionKind().GroupKind() == (schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}) && object.Object["aggregationRule"] != nil {
		delete(object.Object, "rules")
	}
}
