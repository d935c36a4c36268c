// Package override says what becomes of a default when a user gives an argument, a kubelet setting, values or a patch. It is pure, and
// apart from the packages that apply these, so that reading a config links none of them.
package override

import (
	"errors"
	"maps"
	"strings"
)

// Displaces reports whether a user's argument takes the place of a flag.
func Displaces(argument, flag string) bool {
	name, _, _ := strings.Cut(argument, "=")
	// The API server refuses to start with both.
	if flag == "--authentication-config" && (name == "--anonymous-auth" || strings.HasPrefix(name, "--oidc-")) {
		return true
	}
	// It adds up this flag's values, and whoever turns one plugin on does not mean to turn the others off.
	return name == flag && name != "--enable-admission-plugins"
}

// CheckPatch says what a patch lacks in order to find its object.
func CheckPatch(patch map[string]any) error {
	metadata, _ := patch["metadata"].(map[string]any)
	name, _ := metadata["name"].(string)
	if kind, _ := patch["kind"].(string); kind == "" || name == "" {
		return errors.New("does not name its object; give it kind and metadata.name, and then the fields to change")
	}
	return nil
}

// Overlay returns base with the values of top, mapping by mapping. It changes neither.
func Overlay(base, top map[string]any) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, base)
	for key, value := range top {
		below, _ := merged[key].(map[string]any)
		if above, isMapping := value.(map[string]any); isMapping {
			value = Overlay(below, above)
		}
		merged[key] = value
	}
	return merged
}
