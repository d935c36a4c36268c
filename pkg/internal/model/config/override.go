package config

import (
	"maps"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// variables picks Keelson's variables from the environment. An empty variable counts as not set.
func variables(environ []string) map[string]string {
	env := map[string]string{}
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, envPrefix) {
			// An environment file that was saved on Windows leaves a CR here.
			env[name] = strings.TrimSpace(value)
		}
	}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	return env
}

func (l *loader) applyEnv(env map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		at := place{Source: name}
		if i := slices.IndexFunc(l.keys, func(k key) bool { return k.variable() == name }); i >= 0 {
			l.override(l.keys[i], at, []string{env[name]}, strings.Fields)
			continue
		}
		if name == configVariable || name == sandboxVariable {
			continue
		}
		// Others use the prefix too: Kubernetes gives Pods KEELSON_PORT if a Service is named keelson.
		if near := nearestVariable(l.keys, name); near != "" {
			l.fail(at, "unknown variable; did you mean %s?", near)
		} else {
			l.warn(at, "unknown variable, ignored")
		}
	}
}

func (l *loader) applyFlags(flags map[string][]string) {
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		at := place{Source: "--" + name}
		i := slices.IndexFunc(l.keys, func(k key) bool { return k.flag == name })
		if i < 0 {
			l.fail(at, "unknown flag; see --help")
			continue
		}
		l.override(l.keys[i], at, flags[name], func(argument string) []string { return []string{argument} })
	}
}

// override applies a variable or the uses of a flag. The two differ only in how they separate arguments.
func (l *loader) override(k key, at place, values []string, splitArguments func(string) []string) {
	values = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return value == "" })
	if len(values) == 0 {
		return
	}
	if k.shape == single {
		l.set(k, at, item{values[len(values)-1], at})
		return
	}

	var items []item
	for _, value := range values {
		var texts []string
		switch {
		case strings.HasPrefix(value, "["):
			texts = l.flowList(k, at, value)
		case k.shape == trees:
			texts = []string{value}
		case k.shape == arguments, k.shape == entries:
			texts = splitArguments(value)
		default:
			for text := range strings.SplitSeq(value, ",") {
				if text = strings.TrimSpace(text); text != "" {
					texts = append(texts, text)
				}
			}
		}
		for _, text := range texts {
			items = append(items, item{text, at})
		}
	}

	if !k.isMapping() {
		l.set(k, at, items...)
		return
	}
	for _, it := range items {
		switch name, value, found := strings.Cut(it.text, "="); {
		case k.shape == trees:
			l.overrideTree(k, at, name, value)
		case found:
			l.setEntry(k, at, name, value)
		case k.shape == entries: // it may be the rest of a secret
			l.refuse(k, at, "%s has an item without '='; write name=value, and in a variable a YAML list if a value holds a space", k.name)
		default:
			l.refuse(k, at, "%s has no '='; write name=value, or name= for an empty value", k.subject(0, it.text))
		}
	}
}

// flowList reads a value that is written as a YAML list.
func (l *loader) flowList(k key, at place, value string) []string {
	root, wrong := parse([]byte(value), at)
	if wrong != nil || root.Kind != yamltree.List {
		l.refuse(k, at, `%s starts with '[' but is not a YAML list; write it as [a, "b c", "*.d"]`, k.name)
		return nil
	}
	for _, n := range root.Items {
		n.At = at // a variable has no lines to point at
	}
	items, _ := l.listItems(k, root)
	var texts []string
	for _, it := range items {
		texts = append(texts, it.text)
	}
	return texts
}
