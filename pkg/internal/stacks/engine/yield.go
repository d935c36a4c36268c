package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// The engine undoes what a person changes with kubectl. It leaves alone what any other program changes.

// Yield is a field that is left to a controller.
type Yield struct {
	Manager string `json:"manager"`
	// Value is the digest of the field's value in the source. When the source changes that value, the engine applies it once.
	Value string `json:"value"`
}

func isByHand(manager string) bool {
	return strings.HasPrefix(manager, "kubectl") || manager == "before-first-apply" || manager == FieldManager
}

func digestOf(value any) string {
	text, _ := json.Marshal(value) // it was read as JSON or YAML
	return fmt.Sprintf("%.16s", digest.FromBytes(text).Encoded())
}

// yield removes the fields that a controller has taken over from an object, and returns those fields. before is the object as it
// was last applied, if that is known, and yielded lists the fields that were left out then. filled is set if somebody has filled
// in a certificate.
func yield(object, live, before *unstructured.Unstructured, yielded map[string]Yield) (now map[string]Yield, filled bool) {
	ours, others := new(fieldpath.Set), map[string]*fieldpath.Set{}
	for _, entry := range live.GetManagedFields() {
		fields := new(fieldpath.Set)
		if entry.FieldsV1 == nil || entry.Subresource == "status" || fields.FromJSON(entry.FieldsV1.GetRawReader()) != nil {
			continue
		}
		if entry.Manager == FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply {
			ours = ours.Union(fields)
		} else {
			others[entry.Manager] = fields.Union(cmp.Or(others[entry.Manager], new(fieldpath.Set)))
		}
	}
	if ours.Empty() {
		return nil, false // somebody else has made it, and the source takes it over
	}
	for _, manager := range slices.Sorted(maps.Keys(others)) {
		others[manager].Leaves().Iterate(func(path fieldpath.Path) {
			parent, name, found := fieldAt(object.Object, path)
			if !found || ours.Has(path) {
				return
			}
			wanted, set := parent[name]
			if isBlankCertificate(object, path, wanted, set) {
				filled = true
			} else if !set || isByHand(manager) || reflect.DeepEqual(wanted, valueAt(live, path)) {
				return
			} else if last, was := yielded[path.String()]; was && last.Value != digestOf(wanted) || !was && before != nil && !reflect.DeepEqual(wanted, valueAt(before, path)) {
				return // the source has changed
			} else {
				if now == nil {
					now = map[string]Yield{}
				}
				now[path.String()] = Yield{manager, digestOf(wanted)}
			}
			delete(parent, name)
		})
	}
	return now, filled
}

// isBlankCertificate reports whether a source leaves a field empty for a certificate. A Job often fills such a field in with
// kubectl.
func isBlankCertificate(object *unstructured.Unstructured, path fieldpath.Path, wanted any, set bool) bool {
	blank := wanted == nil || wanted == "" || wanted == "Cg==" // a line end
	return blank && (*path[len(path)-1].FieldName == "caBundle" || set && object.GetKind() == "Secret" && strings.HasPrefix(path.String(), ".data."))
}

func valueAt(object *unstructured.Unstructured, path fieldpath.Path) any {
	parent, name, _ := fieldAt(object.Object, path)
	return parent[name]
}

// fieldAt finds the mapping that has, or would have, the field at the end of a path.
func fieldAt(value any, path fieldpath.Path) (parent map[string]any, name string, found bool) {
	for _, step := range path[:len(path)-1] {
		mapping, _ := value.(map[string]any)
		items, _ := value.([]any)
		if value = nil; step.FieldName != nil {
			value = mapping[*step.FieldName]
		} else if i := slices.IndexFunc(items, func(item any) bool { return hasKey(item, step) }); i >= 0 {
			value = items[i]
		}
	}
	parent, found = value.(map[string]any)
	if last := path[len(path)-1]; found && last.FieldName != nil {
		return parent, *last.FieldName, true
	}
	return nil, "", false
}

// hasKey matches a list item even if the item lacks a part of its key that has a default, such as a port's protocol.
func hasKey(item any, step fieldpath.PathElement) bool {
	fields, _ := item.(map[string]any)
	if step.Key == nil {
		return false
	}
	for _, part := range *step.Key {
		if value, set := fields[part.Name]; set && fmt.Sprint(value) != fmt.Sprint(part.Value.Unstructured()) {
			return false
		}
	}
	return true
}
