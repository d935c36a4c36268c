package config

import (
	"cmp"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// applyFile parses a file and passes its tree to apply. It sorts the file's faults by line.
func (l *loader) applyFile(path string, apply func(root *node, text []byte)) {
	at := place{Source: path}
	data, err := readFile(path)
	if err != nil {
		l.fail(at, "cannot read the file: %s", explain(err))
		return
	}
	root, wrong := parse(data, at)
	if wrong != nil {
		l.faults = append(l.faults, *wrong)
		return
	}
	first := len(l.faults)
	apply(root, data)
	sortByLine(l.faults[first:])
}

func sortByLine(faults []fault) {
	slices.SortStableFunc(faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.At.Source, b.At.Source), cmp.Compare(a.At.Line, b.At.Line))
	})
}

// applyDocument applies a config file. Only the main file must have apiVersion and kind.
func (l *loader) applyDocument(root *node, isMain bool) {
	if root.Unset() {
		return
	}
	if root.Kind != yamltree.Mapping {
		l.fail(root.At, `the file holds %s, not keys; write "key: value" lines, starting with "apiVersion: %s"`,
			root.Kind, v1.APIVersion)
		return
	}
	pairs := l.pairs(root)
	for _, header := range [][2]string{{"apiVersion", v1.APIVersion}, {"kind", v1.Kind}} {
		name, want := header[0], header[1]
		i := slices.IndexFunc(pairs, func(p pair) bool { return p.Name == name && !p.Value.Unset() })
		switch {
		case i >= 0 && pairs[i].Value.OneLine() != want:
			l.fail(pairs[i].At, `%s is %s; write "%[1]s: %[3]s"`, name, describeValue(pairs[i].Value), want)
		case i < 0 && isMain && len(pairs) > 0:
			l.fail(root.At, `%s is missing; add "%[1]s: %s" at the top`, name, want)
		}
	}
	for _, p := range pairs {
		switch p.Name {
		case "apiVersion", "kind":
		case "spec":
			l.applySection(p, "spec")
		default:
			l.fail(p.At, "%s", unknownKey(l.keys, "", p.Name))
		}
	}
}

func describeValue(n *node) string {
	if n.Kind == yamltree.Scalar {
		return quote(n.OneLine())
	}
	return n.Kind.String()
}

// applySection applies spec, or one of the mappings that group keys under it.
func (l *loader) applySection(section pair, path string) {
	if section.Value.Unset() {
		return
	}
	names := namesUnder(l.keys, path)
	if section.Value.Kind != yamltree.Mapping {
		l.fail(section.At, `%s holds %s; put keys under it, such as "%s: ..."`, section.Name, section.Value.Kind, names[0])
		return
	}
	for _, p := range l.pairs(section.Value) {
		child := path + "." + p.Name
		i := slices.IndexFunc(l.keys, func(k key) bool { return "spec."+k.name == child })
		switch {
		case !slices.Contains(names, p.Name):
			l.fail(p.At, "%s", unknownKey(l.keys, path, p.Name))
		case i < 0:
			l.applySection(p, child)
		default:
			l.applyValue(l.keys[i], p)
		}
	}
}

func (l *loader) applyValue(k key, p pair) {
	switch value := p.Value; {
	case value.Unset():
	case k.shape == trees:
		l.applyTrees(k, p)
	case k.isMapping():
		l.applyEntries(k, p)
	case value.Kind == yamltree.Scalar:
		l.set(k, p.At, item{value.OneLine(), p.At})
	case k.shape == single:
		l.refuse(k, p.At, "%s holds %s; write a single value", k.name, value.Kind)
	case value.Kind == yamltree.Mapping:
		l.refuse(k, p.At, `%s holds a mapping; write a list, with "- " before each item`, k.name)
	default:
		if items, ok := l.listItems(k, value); ok {
			l.set(k, p.At, items...)
		}
	}
}

// listItems returns a list's items, and whether all of them are scalars that can be read in only one way.
func (l *loader) listItems(k key, list *node) ([]item, bool) {
	var items []item
	before := len(l.faults)
	for i, n := range list.Items {
		switch {
		case n.Unset():
		case n.Kind != yamltree.Scalar:
			l.refuse(k, n.At, "%s item %d is %s; write a single value, in quotes if it holds ':' or brackets",
				k.name, i+1, n.Kind)
		case k.shape == arguments && n.Glued && !strings.HasPrefix(n.OneLine(), "--"):
			l.refuse(k, n.At, "%s item %d may be the rest of the one before; put quotes around an argument that holds a comma, "+
				"or a space after a comma between arguments", k.name, i+1)
		default:
			items = append(items, item{n.OneLine(), n.At})
		}
	}
	return items, len(l.faults) == before
}
