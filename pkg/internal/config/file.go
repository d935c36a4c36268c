package config

import (
	"cmp"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// applyFile gives a file's tree to apply, and keeps its faults in the order of their lines.
func (l *loader) applyFile(path string, apply func(root *node, text []byte)) {
	at := place{source: path}
	data, err := readFile(path)
	if err != nil {
		l.fail(at, "cannot read the file: %s", explain(err))
		return
	}
	root, faults := parse(data, at)
	if faults != nil {
		l.faults = append(l.faults, faults...)
		return
	}
	first := len(l.faults)
	apply(root, data)
	slices.SortStableFunc(l.faults[first:], func(a, b fault) int { return cmp.Compare(a.at.line, b.at.line) })
}

// applyDocument applies a configuration file. Only the main one must say what it is.
func (l *loader) applyDocument(root *node, isMain bool) {
	if root.unset() {
		return
	}
	if root.kind != mapNode {
		l.fail(root.at, `the file holds %s, not keys; write "key: value" lines, starting with "apiVersion: %s"`,
			root.describe(), v1.APIVersion)
		return
	}
	pairs := l.pairs(root)
	for _, header := range [][2]string{{"apiVersion", v1.APIVersion}, {"kind", v1.Kind}} {
		name, want := header[0], header[1]
		i := slices.IndexFunc(pairs, func(p pair) bool { return p.name == name && !p.value.unset() })
		switch {
		case i >= 0 && pairs[i].value.text != want:
			l.fail(pairs[i].at, `%s is %s; write "%[1]s: %[3]s"`, name, describeValue(pairs[i].value), want)
		case i < 0 && isMain && len(pairs) > 0:
			l.fail(root.at, `%s is missing; add "%[1]s: %s" at the top`, name, want)
		}
	}
	for _, p := range pairs {
		switch p.name {
		case "apiVersion", "kind":
		case "spec":
			l.applySection(p, "spec")
		default:
			l.fail(p.at, "%s", unknownKey(l.keys, "", p.name))
		}
	}
}

func describeValue(n *node) string {
	if n.kind == scalarNode {
		return quote(n.text)
	}
	return n.describe()
}

// applySection applies spec, or one of the mappings that group keys under it.
func (l *loader) applySection(section pair, path string) {
	if section.value.unset() {
		return
	}
	names := namesUnder(l.keys, path)
	if section.value.kind != mapNode {
		l.fail(section.at, `%s holds %s; put keys under it, such as "%s: ..."`, section.name, section.value.describe(), names[0])
		return
	}
	for _, p := range l.pairs(section.value) {
		child := path + "." + p.name
		i := slices.IndexFunc(l.keys, func(k key) bool { return "spec."+k.name == child })
		switch {
		case !slices.Contains(names, p.name):
			l.fail(p.at, "%s", unknownKey(l.keys, path, p.name))
		case i < 0:
			l.applySection(p, child)
		default:
			l.applyValue(l.keys[i], p)
		}
	}
}

func (l *loader) applyValue(k key, p pair) {
	switch value := p.value; {
	case value.unset():
	case k.shape == trees:
		l.applyTrees(k, p)
	case k.isMapping():
		l.applyEntries(k, p)
	case value.kind == scalarNode:
		l.set(k, p.at, item{value.text, p.at})
	case k.shape == single:
		l.refuse(k, p.at, "%s holds %s; write a single value", k.name, value.describe())
	case value.kind == mapNode:
		l.refuse(k, p.at, `%s holds a mapping; write a list, with "- " before each item`, k.name)
	default:
		if items, ok := l.listItems(k, value); ok {
			l.set(k, p.at, items...)
		}
	}
}

// listItems returns a list's items, and whether all of them are scalars that can be read in only one way.
func (l *loader) listItems(k key, list *node) ([]item, bool) {
	var items []item
	before := len(l.faults)
	for i, n := range list.items {
		switch {
		case n.unset():
		case n.kind != scalarNode:
			l.refuse(k, n.at, "%s item %d is %s; write a single value, in quotes if it holds ':' or brackets",
				k.name, i+1, n.describe())
		case k.shape == arguments && n.glued && !strings.HasPrefix(n.text, "--"):
			l.refuse(k, n.at, "%s item %d may be the rest of the one before; put quotes around an argument that holds a comma, "+
				"or a space after a comma between arguments", k.name, i+1)
		default:
			items = append(items, item{n.text, n.at})
		}
	}
	return items, len(l.faults) == before
}

// pairs returns a mapping's entries with merge keys resolved: its own keys win, then those merged first.
func (l *loader) pairs(mapping *node) []pair {
	var own, merged []pair
	seen := map[string]place{}
	for _, p := range mapping.pairs {
		if first, repeated := seen[p.name]; repeated {
			l.fail(p.at, "key %s is repeated from line %d; keep one of them", quoteName(p.name), first.line)
			continue
		}
		seen[p.name] = p.at
		if !p.merge {
			own = append(own, p)
			continue
		}
		sources := []*node{p.value}
		if p.value.kind == listNode {
			sources = p.value.items
		}
		for _, source := range sources {
			if source.kind != mapNode {
				l.fail(p.at, `"<<" cannot merge %s; give it an alias of a mapping`, source.describe())
				continue
			}
			merged = append(merged, l.pairs(source)...)
		}
	}
	for _, p := range merged {
		if _, taken := seen[p.name]; !taken {
			seen[p.name] = p.at
			own = append(own, p)
		}
	}
	return own
}
