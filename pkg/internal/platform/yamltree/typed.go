package yamltree

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Typed returns the value as kubectl and Helm read it, which is by YAML 1.1: nil, a bool, an int64, a float64, a string, a []any
// or a map[string]any. With strict a repeated key is a fault. Otherwise its last value counts.
func (n *Node) Typed(strict bool) (any, *Fault) {
	switch n.Kind {
	case Scalar:
		value, fault := n.scalar()
		if number, isFloat := value.(float64); isFloat {
			if whole, err := strconv.ParseInt(strconv.FormatFloat(number, 'f', -1, 64), 10, 64); err == nil {
				return whole, nil
			}
		}
		return value, fault
	case List:
		items := make([]any, len(n.Items))
		for i, item := range n.Items {
			var fault *Fault
			if items[i], fault = item.Typed(strict); fault != nil {
				return nil, fault
			}
		}
		return items, nil
	case Mapping:
		fields := make(map[string]any, len(n.Pairs))
		return fields, n.fill(fields, strict)
	}
	return nil, nil
}

// fill sets the fields in the file's order. So, as in kubectl and Helm, "<<" replaces the keys above it.
func (n *Node) fill(fields map[string]any, strict bool) *Fault {
	seen := map[string]Place{}
	for _, p := range n.Pairs {
		if p.merges() {
			for _, source := range slices.Backward(p.Value.mergeSources()) {
				if fault := source.fill(fields, strict); fault != nil {
					return fault
				}
			}
			continue
		}
		key, fault := p.key.scalar()
		if fault != nil {
			return fault
		} else if first, repeated := seen[p.Name]; repeated && strict {
			return repeatedKey(p, first)
		} else if p.key.Kind == Null {
			return p.At.Faultf("a key is null; put quotes around it")
		} else if number, isFloat := key.(float64); isFloat {
			key = strconv.FormatFloat(number, 'g', -1, 32)
		}
		if fields[fmt.Sprint(key)], fault = p.Value.Typed(strict); fault != nil {
			return fault
		}
		seen[p.Name] = p.At
	}
	return nil
}

func (n *Node) scalar() (any, *Fault) {
	source := yaml.Node{Kind: yaml.ScalarNode, Value: n.Text}
	if n.style&yaml.TaggedStyle != 0 {
		source.Tag = n.tag
	} else if n.style != 0 || n.tag == "!" {
		return n.Text, nil
	}
	if source.Tag == "" || source.Tag == "!!bool" {
		switch n.Text {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE":
			return true, nil
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE":
			return false, nil
		}
	}
	if source.Tag == "" && strings.IndexAny(n.Text, "+-.0123456789") != 0 {
		return n.Text, nil
	}
	var value any
	if source.Load(&value) != nil {
		return nil, n.At.Faultf("the value does not fit its tag; remove the tag")
	}
	switch value := value.(type) {
	case string, int64:
		return value, nil
	case int:
		return int64(value), nil
	case uint64:
		return float64(value), nil
	case float64:
		if math.IsInf(value, 0) || math.IsNaN(value) {
			return nil, n.At.Faultf("JSON has no such number; put quotes around it")
		}
		return value, nil
	}
	return n.Text, nil // a date stays text
}

// MarshalYAML writes the value so that Typed returns the same result after the output is parsed.
func (n *Node) MarshalYAML() (any, error) { return n.written(), nil }

func (n *Node) written() *yaml.Node {
	out := &yaml.Node{Kind: [...]yaml.Kind{Null: yaml.ScalarNode, Scalar: yaml.ScalarNode, List: yaml.SequenceNode, Mapping: yaml.MappingNode}[n.Kind]}
	switch {
	case n.Kind == Null:
		out.Value = "null"
	case n.style&yaml.TaggedStyle != 0 && n.Kind == Scalar:
		out.Value, out.Tag, out.Style = n.Text, n.tag, yaml.TaggedStyle|yaml.DoubleQuotedStyle
	case n.Kind == Scalar:
		if out.Value = n.Text; n.style != 0 || n.tag == "!" || strings.Contains(n.Text, "\n") {
			out.Style = yaml.DoubleQuotedStyle
		}
	}
	for _, item := range n.Items {
		out.Content = append(out.Content, item.written())
	}
	for _, p := range n.Pairs {
		out.Content = append(out.Content, p.key.written(), p.Value.written())
	}
	return out
}

// Flow writes the value as YAML on one line.
func (n *Node) Flow() string {
	root := n.written()
	root.Style |= yaml.FlowStyle
	text, _ := yaml.Dump(root, yaml.WithLineWidth(-1)) // it was read as YAML
	return strings.TrimSuffix(string(text), "\n")
}
