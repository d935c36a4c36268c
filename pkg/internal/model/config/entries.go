package config

import "keelson.dev/keelson/pkg/internal/platform/yamltree"

// This file handles the keys whose value is a mapping with names that the user chooses.

// setEntry adds one entry to those that earlier sources gave.
func (l *loader) setEntry(k key, at place, name, value string) {
	if err := k.acceptEntry(name, value); err != nil {
		l.refuse(k, at, "%s %v", k.subject(0, name), err)
		return
	}
	field, _ := k.field(&l.Spec).(*map[string]string)
	if *field == nil {
		*field = map[string]string{}
	}
	(*field)[name] = value
	l.origins[k.name] = at
	l.origins[k.name+"."+name] = at
}

func (k key) acceptEntry(name, value string) error {
	if err := k.checkEntry(name, value); err != nil {
		return err
	}
	return checkText(value)
}

func (l *loader) applyEntries(k key, p pair) {
	if p.Value.Kind == yamltree.List && len(p.Value.Items) == 0 {
		return
	}
	if p.Value.Kind != yamltree.Mapping {
		l.refuse(k, p.At, `%s holds %s; put a "name: value" line under it for each %s`, k.name, p.Value.Kind, map[shape]string{labels: "label", entries: "entry"}[k.shape])
		return
	}
	l.applyEntriesOf(k, "", p.Value)
}

func (l *loader) applyEntriesOf(k key, prefix string, mapping *node) {
	for _, entry := range l.pairs(mapping) {
		switch name, value := prefix+entry.Name, entry.Value; {
		case value.Kind == yamltree.Scalar:
			l.setEntry(k, entry.At, name, value.OneLine())
		case value.Kind == yamltree.Null:
			l.warn(entry.At, `%s has no value and is skipped; write "" for an empty one`, k.subject(0, name))
		case !k.nests:
			l.refuse(k, entry.At, "%s holds %s; write a single value", k.subject(0, name), value.Kind)
		case value.Kind == yamltree.Mapping:
			l.applyEntriesOf(k, name+".", value)
		default:
			l.setEntry(k, entry.At, name, value.Flow())
		}
	}
}
