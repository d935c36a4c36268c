package config

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/override"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// This file handles the keys stacks and charts, which hold a small document for each name.

func (l *loader) applyTrees(k key, p pair) {
	if p.Value.Kind != yamltree.Mapping {
		l.refuse(k, p.At, `%s holds %s; put a "name:" line under it for each, and its keys under that`, k.name, p.Value.Kind)
		return
	}
	for _, entry := range l.pairs(p.Value) {
		l.setTree(k, entry, func(at place) place { return at })
	}
}

func (l *loader) overrideTree(k key, at place, name, text string) {
	if root, wrong := parse([]byte(text), at); wrong == nil && root.Kind == yamltree.Mapping {
		l.setTree(k, pair{Name: name, At: at, Value: root}, func(place) place { return at }) // a flag has no lines
		return
	}
	l.refuse(k, at, "%s has an item that is not a name, '=' and a YAML mapping; write NAME={key: value}", k.name)
}

// setTree merges one entry into what earlier sources gave for the same name.
func (l *loader) setTree(k key, entry pair, located func(place) place) {
	subject := k.subject(0, entry.Name)
	if _, err := k.check(entry.Name); err != nil {
		l.refuse(k, entry.At, "%s %v", subject, err)
		return
	} else if entry.Value.Kind != yamltree.Mapping && !entry.Value.Unset() {
		l.refuse(k, entry.At, "%s holds %s; put keys under it", subject, entry.Value.Kind)
		return
	}
	var (
		chart = l.Spec.Charts[entry.Name]
		stack = l.Spec.Stacks[entry.Name]
		// A field is a *string, a *map[string]any or a *[]map[string]any.
		fields = map[string]any{"values": &stack.Values, "patches": &stack.Patches}
	)
	if k.name == "charts" {
		fields = map[string]any{
			"chart": &chart.Chart, "repository": &chart.Repository, "version": &chart.Version, "namespace": &chart.Namespace,
			"valuesFile": &chart.ValuesFile, "values": &chart.Values, "patches": &chart.Patches,
		}
	}
	for _, p := range l.pairs(entry.Value) {
		at := located(p.At)
		if fields[p.Name] == nil {
			l.refuse(k, at, "%s has the unknown key %s; its keys are: %s", subject, quoteName(p.Name), strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		} else if typed, wrong := p.Value.Typed(true); wrong != nil {
			l.refuse(k, located(wrong.At), "%s", wrong.Message)
		} else if err := setField(fields[p.Name], p.Value, typed); err != nil {
			l.refuse(k, at, "%s: %s %v", subject, p.Name, err)
		}
		l.origins[k.name+"."+entry.Name+"."+p.Name] = at
	}
	if k.name == "charts" {
		l.Spec.Charts = with(l.Spec.Charts, entry.Name, chart)
	} else {
		l.Spec.Stacks = with(l.Spec.Stacks, entry.Name, stack)
	}
	l.origins[k.name], l.origins[k.name+"."+entry.Name] = entry.At, entry.At
}

func with[T any](entries map[string]T, name string, value T) map[string]T {
	if entries == nil {
		entries = map[string]T{}
	}
	entries[name] = value
	return entries
}

// setField gives a string the value's exact text, and values and patches its typed form.
func setField(field any, value *node, typed any) error {
	if value.Unset() {
		return nil
	}
	switch field := field.(type) {
	case *string:
		if *field = value.OneLine(); value.Kind != yamltree.Scalar {
			return fmt.Errorf("holds %s; write a single value", value.Kind)
		}
		return checkText(value.OneLine())
	case *map[string]any:
		values, ok := typed.(map[string]any)
		if !ok {
			return fmt.Errorf(`holds %s; put "name: value" lines under it, without a '|'`, value.Kind)
		}
		*field = override.Overlay(*field, values)
	case *[]map[string]any:
		items, isList := typed.([]any)
		if *field = nil; !isList {
			return fmt.Errorf(`holds %s; write a list, with "- " before each item`, value.Kind)
		}
		for i, item := range items {
			patch, _ := item.(map[string]any)
			if err := override.CheckPatch(patch); err != nil {
				return fmt.Errorf("item %d %w", i+1, err)
			}
			*field = append(*field, patch)
		}
	}
	return nil
}

func checkRelease(name string) (string, error) {
	const longest = 53 // Helm's
	if len(name) > longest || len(validation.IsDNS1123Label(name)) > 0 {
		return "", fmt.Errorf("is not a release's name; use at most %d lower-case letters, digits and '-'", longest)
	}
	return name, nil
}

func (l *loader) reconcileStacks(check func(string, v1.Stack) error) {
	if l.agent {
		return
	}
	at := func(path, field string) place {
		if found, set := l.origins[path+"."+field]; set {
			return found
		}
		return l.origins[path]
	}
	for _, name := range slices.Sorted(maps.Keys(l.Spec.Stacks)) {
		if check == nil || l.refused["stacks"] {
			break
		} else if err := check(name, l.Spec.Stacks[name]); err != nil {
			l.fail(at("stacks."+name, "values"), "stacks %q: %v", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Spec.Charts)) {
		if field, err := checkChart(l.Spec.Charts[name]); err != nil && !l.refused["charts"] {
			l.fail(at("charts."+name, field), "charts %q: %s %v", name, field, err)
		}
	}
}

// checkChart quotes nothing: an address may hold a password.
func checkChart(c v1.Chart) (field string, err error) {
	path, isOCI := strings.CutPrefix(c.Chart, "oci://")
	named, notName := reference.ParseNamed(path)
	repository, notURL := url.Parse(c.Repository)
	switch isArchive := strings.HasPrefix(c.Chart, "/"); {
	case c.Chart == "" || !isArchive && !isOCI && (c.Repository == "" || strings.Contains(c.Chart, "/")):
		return "chart", errors.New("must be the absolute path of an archive, oci://HOST/PATH, or a bare name with the key repository")
	case isOCI && (notName != nil || !reference.IsNameOnly(named)):
		return "chart", errors.New("is not oci://HOST/PATH; give its tag as the key version, and credentials in registries.yaml")
	case c.Repository != "" && (isArchive || isOCI):
		return "repository", errors.New("is only for a chart that is given by its bare name; remove it")
	case c.Repository != "" && (notURL != nil || repository.Host == "" || repository.Scheme != "https" && repository.Scheme != "http"):
		return "repository", errors.New("is not a URL; write https://HOST/PATH, or for a registry chart: oci://HOST/PATH")
	case c.Repository != "" && repository.User != nil:
		return "repository", errors.New("holds credentials; give them in registries.yaml, under configs")
	case isArchive && c.Version != "":
		return "version", errors.New("is not for an archive, which has its own; remove it")
	case !isArchive && !only(strings.ToLower(c.Version), letters+digits+".+-"):
		return "version", errors.New("must be one exact version, such as 1.2.3")
	case c.Namespace != "" && len(validation.IsDNS1123Label(c.Namespace)) > 0:
		return "namespace", errors.New("is not a namespace's name; use lower-case letters, digits and '-'")
	case c.ValuesFile != "":
		_, err = checkFilePath(c.ValuesFile)
	}
	return "valuesFile", err
}
