// Package override decides what happens to a default when a user gives an argument, a kubelet setting, values or a patch. It is pure.
// It is separate from the packages that apply these overrides, so that reading a config links none of those packages.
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
	// The API server adds up the values of --enable-admission-plugins, and a user who turns one plugin on does not mean to turn the
	// others off.
	return name == flag && name != "--enable-admission-plugins"
}

// CheckPatch fails if a patch lacks the fields that identify its object.
func CheckPatch(patch map[string]any) error {
	metadata, _ := patch["metadata"].(map[string]any)
	name, _ := metadata["name"].(string)
	if kind, _ := patch["kind"].(string); kind == "" || name == "" {
		return errors.New("does not name its object; give it kind and metadata.name, and then the fields to change")
	}
	return nil
}

// Overlay returns base with the values of top, merging nested mappings. It changes neither argument.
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
