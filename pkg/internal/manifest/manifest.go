// Package manifest reads Kubernetes objects from YAML or JSON, as kubectl would, and patches them. Every object and
// every fault knows its file and line. It touches nothing.
package manifest

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	sigsyaml "sigs.k8s.io/yaml"
)

// Object is an object, and where it was written.
type Object struct {
	*unstructured.Unstructured
	File string
	Line int
}

// String names the object and its place, at the start of a message.
func (o Object) String() string {
	return fmt.Sprintf("%s:%d: %s %s", o.File, o.Line, o.GetKind(), o.GetName())
}

// Copy returns an object that shares nothing with this one.
func (o Object) Copy() Object { return Object{o.DeepCopy(), o.File, o.Line} }

// Parse reads a file that a person wrote. A List stands for its items.
func Parse(file string, data []byte) ([]Object, error) { return reader{file, true}.objects(data) }

// ParseGenerated is Parse for what a program made, in which a repeated key's last value counts.
func ParseGenerated(file string, data []byte) ([]Object, error) {
	return reader{file, false}.objects(data)
}

// Values reads a file that holds one mapping, or nothing.
func Values(file string, data []byte) (map[string]any, error) {
	r := reader{file, true}
	documents, err := r.documents(data)
	switch {
	case err != nil || len(documents) == 0:
		return nil, err
	case len(documents) > 1:
		return nil, r.fault(documents[1].line(nil), "a second YAML document starts here; join it to the first")
	}
	return documents[0].fields, nil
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

func (r reader) objects(data []byte) (objects []Object, err error) {
	documents, err := r.documents(data)
	if err != nil {
		return nil, err
	}
	for _, d := range documents {
		items, nodes := []any{d.fields}, []*yaml.Node{d.root}
		if kind, _ := d.fields["kind"].(string); strings.HasSuffix(kind, "List") {
			if listed, isList := d.fields["items"].([]any); isList || kind == "List" && d.fields["items"] == nil {
				items, nodes = listed, child(d.root, "items").Content
			}
		}
		for i, item := range items {
			node := d.root
			if i < len(nodes) {
				node = nodes[i]
			}
			fields, _ := item.(map[string]any)
			object := Object{&unstructured.Unstructured{Object: fields}, r.file, d.line(node)}
			if path, problem := check(object.Unstructured); problem != "" {
				for _, name := range path {
					if next := child(node, name); next.Line > 0 {
						node = next
					}
				}
				return nil, r.fault(d.line(node), "%s", problem)
			}
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// check finds what would keep an object from being named, or be lost without a word when it is labelled.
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

// child returns the value of a mapping's key, or an empty node.
func child(mapping *yaml.Node, name string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i+1]
		}
	}
	return new(yaml.Node)
}
