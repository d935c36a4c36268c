package override

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	kubeletv1 "k8s.io/kubelet/config/v1beta1"
	strictjson "sigs.k8s.io/json"

	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// ErrNoField is wrapped by the error for a setting that the kubelet does not have.
var ErrNoField = errors.New("is no field of KubeletConfiguration")

// ParseSetting returns the part of a kubelet's config that a setting stands for: a tree with one top-level key.
func ParseSetting(key, text string) (map[string]any, error) {
	names := strings.Split(key, ".")
	// Try the value as a string first, so that a string field gets exactly the given text.
	values := []any{text}
	if root, fault := yamltree.ParseOne(key, []byte(text), yamltree.Options{MaxSize: 1 << 20, MaxValues: 20_000}); fault == nil {
		if parsed, fault := root.Typed(true); fault == nil && parsed != nil {
			values = append(values, parsed)
		}
	}
	// The last name may have dots of its own, as in evictionHard.memory.available.
	for depth := len(names); depth > 0 && !slices.Contains(names, ""); depth-- {
		path := append(slices.Clone(names[:depth-1]), strings.Join(names[depth-1:], "."))
		if fits(nest(path, nil)) != nil {
			continue
		}
		var err error
		for _, value := range values {
			if err = fits(nest(path, value)); err == nil {
				return nest(path, value), nil
			}
		}
		return nil, fmt.Errorf("%q does not fit %s: %w", text, key, err)
	}
	return nil, fmt.Errorf("%q %w", key, ErrNoField)
}

func nest(path []string, value any) map[string]any {
	if len(path) > 1 {
		value = nest(path[1:], value)
	}
	return map[string]any{path[0]: value}
}

// fits fails if the kubelet would refuse a tree as its config. A null fits every field.
func fits(tree map[string]any) error {
	content, err := json.Marshal(tree)
	if err != nil {
		return err
	}
	strict, err := strictjson.UnmarshalStrict(content, new(kubeletv1.KubeletConfiguration))
	// A duration is the one field that refuses a null.
	if err != nil && strings.Contains(string(content), ":null}") && strings.HasPrefix(err.Error(), "time: invalid duration") {
		return nil
	}
	return errors.Join(append(strict, err)...)
}
