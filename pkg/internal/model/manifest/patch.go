package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	kubejson "sigs.k8s.io/json"
)

// Patch applies each patch to the objects with the patch's kind and name, and with its namespace if it has one. Lists in built-in
// kinds merge as with `kubectl patch`; in other kinds they are replaced. "$patch: delete" removes the object. unused names the patches
// that matched no object.
func Patch(objects []Object, patches []map[string]any) (patched []Object, unused []string, err error) {
	patched = slices.Clone(objects)
	for _, patch := range patches {
		target := unstructured.Unstructured{Object: patch}
		matches := func(o Object) bool {
			return o.GetKind() == target.GetKind() && o.GetName() == target.GetName() &&
				(target.GetNamespace() == "" || o.GetNamespace() == "" || o.GetNamespace() == target.GetNamespace())
		}
		if !slices.ContainsFunc(patched, matches) {
			unused = append(unused, target.GetKind()+" "+target.GetName())
		} else if patch["$patch"] == "delete" {
			patched = slices.DeleteFunc(patched, matches)
		}
		for i, object := range patched {
			if !matches(object) {
				continue
			}
			if patched[i].Unstructured, err = merge(object.Unstructured, patch); err != nil {
				return nil, nil, fmt.Errorf("the patch of %s %s does not fit: %w", target.GetKind(), target.GetName(), err)
			}
		}
	}
	return patched, unused, nil
}

func merge(object *unstructured.Unstructured, patch map[string]any) (merged *unstructured.Unstructured, err error) {
	// The patch library compares merge keys without checking their types, and so can panic.
	defer func() {
		if recover() != nil {
			err = errors.New("an item of a list has a name that is not a single value")
		}
	}()
	before, objectErr := json.Marshal(object.Object)
	change, patchErr := json.Marshal(patch)
	if err := errors.Join(objectErr, patchErr); err != nil {
		return nil, err
	}
	var after []byte
	if typed, unknown := scheme.Scheme.New(object.GroupVersionKind()); unknown != nil {
		after, err = jsonpatch.MergePatch(before, change)
	} else {
		after, err = strategicpatch.StrategicMergePatch(before, change, typed)
	}
	if err != nil {
		return nil, err
	}
	merged = new(unstructured.Unstructured)
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(after, &merged.Object); err != nil {
		return nil, err
	} else if _, problem := check(merged); problem != "" {
		return nil, errors.New(problem)
	}
	return merged, nil
}
