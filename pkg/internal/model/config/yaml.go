package config

import "keelson.dev/keelson/pkg/internal/platform/yamltree"

// The reader's types, under the short names that this package uses for them.
type (
	node  = yamltree.Node
	pair  = yamltree.Pair
	place = yamltree.Place
	fault = yamltree.Fault
)

const (
	maxFileSize = 1 << 20
	maxValues   = 20_000
)

// Limits returns the size limits of a config file.
func Limits() yamltree.Options { return yamltree.Options{MaxSize: maxFileSize, MaxValues: maxValues} }

// parse reads the one document of a file or of a variable.
func parse(data []byte, at place) (*node, *fault) {
	return yamltree.ParseOne(at.Source, data, Limits())
}

// pairs returns a mapping's entries, and records its repeated keys as faults.
func (l *loader) pairs(mapping *node) []pair {
	entries, faults := mapping.Entries()
	l.faults = append(l.faults, faults...)
	return entries
}
