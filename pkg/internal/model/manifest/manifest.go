// Package manifest reads Kubernetes objects from YAML or JSON, as kubectl would, and patches them. Every object and every error
// carries its file and line. It does no I/O.
package manifest

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	sigsyaml "sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/override"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// Object is an object, and where it was written.
type Object struct {
	*unstructured.Unstructured
	File string
	Line int
}

// String names the object and its file and line, for the start of a message.
func (o Object) String() string {
	return fmt.Sprintf("%s:%d: %s %s", o.File, o.Line, o.GetKind(), o.GetName())
}

// Copy returns an object that shares nothing with this one.
func (o Object) Copy() Object { return Object{o.DeepCopy(), o.File, o.Line} }

// MaxSize limits a file's size, both as written and with its aliases expanded.
const MaxSize = 16 << 20

func documents(file string, data []byte) ([]*yamltree.Node, error) {
	roots, fault := yamltree.Parse(file, data, yamltree.Options{MaxSize: MaxSize, MaxValues: 2_000_000, AnyTag: true})
	if fault != nil {
		return nil, fault
	}
	return roots, nil
}

func mapping(root *yamltree.Node, strict bool) (map[string]any, error) {
	if root.Kind != yamltree.Mapping {
		return nil, root.At.Faultf(`this is not a mapping; write "key: value" lines, with "---" between objects`)
	}
	value, fault := root.Typed(strict)
	if fault != nil {
		return nil, fault
	}
	fields, _ := value.(map[string]any)
	return fields, nil
}

// Parse reads a file that a person wrote, so a repeated key is an error. A List is replaced by its items.
func Parse(file string, data []byte) ([]Object, error) { return parse(file, data, true) }

// ParseGenerated is Parse for a program's output. If a key is repeated, its last value counts.
func ParseGenerated(file string, data []byte) ([]Object, error) { return parse(file, data, false) }

// Values reads a chart's values. As in Helm, each document overrides the documents before it.
func Values(file string, data []byte) (values map[string]any, err error) {
	roots, err := documents(file, data)
	for _, root := range roots {
		fields, err := mapping(root, true)
		if err != nil {
			return nil, err
		}
		values = override.Overlay(values, fields)
	}
	return values, err
}

// YAML writes objects as one file.
func YAML(objects []Object) ([]byte, error) {
	var out []byte
	for _, object := range objects {
		text, err := sigsyaml.Marshal(object.Object)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", object, err)
		}
		out = append(append(out, "---\n"...), text...)
	}
	return out, nil
}

func parse(file string, data []byte, strict bool) (objects []Object, err error) {
	roots, err := documents(file, data)
	for _, root := range roots {
		top, err := mapping(root, strict)
		if err != nil {
			return nil, err
		}
		items, nodes := []any{top}, []*yamltree.Node{root}
		if kind, _ := top["kind"].(string); strings.HasSuffix(kind, "List") {
			if listed, isList := top["items"].([]any); isList || kind == "List" && top["items"] == nil {
				items, nodes = listed, child(root, "items").Items
			}
		}
		for i, item := range items {
			node := root
			if i < len(nodes) {
				node = nodes[i]
			}
			fields, _ := item.(map[string]any)
			object := Object{&unstructured.Unstructured{Object: fields}, file, node.At.Line}
			if path, problem := check(object.Unstructured); problem != "" {
				for _, name := range path {
					node = child(node, name)
				}
				return nil, node.At.Faultf("%s", problem)
			}
			objects = append(objects, object)
		}
	}
	return objects, err
}

// check finds a field that would keep an object from being identified, or that would be lost silently when the object is labelled.
func check(object *unstructured.Unstructured) (path []string, problem string) {
	for _, path := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}} {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		text, isText := value.(string)
		switch name := strings.Join(path, "."); {
		case value != nil && !isText:
			return path, name + " is not text; put quotes around it"
		case text == "" && name != "metadata.namespace":
			return path, name + " is missing; every object needs apiVersion, kind and metadata.name"
		case len(path) > 1 && len(content.IsPathSegmentName(text)) > 0:
			return path, name + " cannot be a name; leave out '/' and '%'"
		}
	}
	if _, err := schema.ParseGroupVersion(object.GetAPIVersion()); err != nil {
		return []string{"apiVersion"}, "apiVersion is not GROUP/VERSION; write one such as apps/v1"
	}
	for _, section := range []string{"labels", "annotations"} {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", section)
		entries, isMapping := value.(map[string]any)
		if value != nil && !isMapping {
			return []string{"metadata", section}, "metadata." + section + ` is not a mapping; write a "name: value" line for each`
		}
		for name, value := range entries {
			if _, isText := value.(string); value == nil {
				entries[name] = ""
			} else if !isText {
				return []string{"metadata", section, name}, fmt.Sprintf("the value of %q in metadata.%s is not text; put quotes around it", name, section)
			}
		}
	}
	return nil, ""
}

// child returns the value of a mapping's key. If the key is missing, it returns the mapping, so that an error still has a line.
func child(mapping *yamltree.Node, name string) *yamltree.Node {
	for _, p := range mapping.Pairs {
		if p.Name == name {
			return p.Value
		}
	}
	return mapping
}
