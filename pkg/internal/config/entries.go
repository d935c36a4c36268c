package config

import (
	"strconv"
	"strings"
)

// Keys whose value is a mapping of the user's names.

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
	if p.value.kind == listNode && len(p.value.items) == 0 {
		return
	}
	if p.value.kind != mapNode {
		l.refuse(k, p.at, `%s holds %s; put a "name: value" line under it for each %s`, k.name, p.value.describe(), map[shape]string{labels: "label", entries: "entry"}[k.shape])
		return
	}
	l.applyEntriesOf(k, "", p.value)
}

func (l *loader) applyEntriesOf(k key, prefix string, mapping *node) {
	for _, entry := range l.pairs(mapping) {
		switch name, value := prefix+entry.name, entry.value; {
		case value.kind == scalarNode:
			l.setEntry(k, entry.at, name, value.text)
		case value.kind == nullNode:
			l.warn(entry.at, `%s has no value and is skipped; write "" for an empty one`, k.subject(0, name))
		case !k.nests:
			l.refuse(k, entry.at, "%s holds %s; write a single value", k.subject(0, name), value.describe())
		case value.kind == mapNode:
			l.applyEntriesOf(k, name+".", value)
		default:
			l.setEntry(k, entry.at, name, l.flow(value))
		}
	}
}

// flow writes a value as YAML on one line, in which numbers and booleans are still that.
func (l *loader) flow(n *node) string {
	var parts []string
	switch {
	case n.kind == nullNode:
		return "null"
	case n.kind == scalarNode && !n.quoted && only(strings.ToLower(n.text), letters+digits+"._-") && n.text != "-":
		return n.text
	case n.kind == scalarNode:
		return strconv.Quote(n.text)
	case n.kind == listNode:
		for _, item := range n.items {
			parts = append(parts, l.flow(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	for _, p := range l.pairs(n) {
		parts = append(parts, strconv.Quote(p.name)+": "+l.flow(p.value))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
