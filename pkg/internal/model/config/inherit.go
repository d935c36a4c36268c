package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Given reports whether any source sets a key.
func (l *Loaded) Given(name string) bool {
	_, set := l.origins[name]
	return set
}

// text returns a key's value in the form of clusterinfo.Settings.
func (l *Loaded) text(k key) string {
	switch field := k.field(&l.Spec).(type) {
	case *string:
		return *field
	case *[]string:
		return strings.Join(*field, ",")
	case *int:
		if *field != 0 {
			return strconv.Itoa(*field)
		}
	case *map[string]string:
		return strings.Join(slices.Sorted(maps.Keys(*field)), ",")
	case *map[string]v1.Stack:
		return strings.Join(slices.Sorted(maps.Keys(*field)), ",")
	case *map[string]v1.Chart:
		return strings.Join(slices.Sorted(maps.Keys(*field)), ",")
	case **bool:
		if *field != nil {
			return strconv.FormatBool(**field)
		}
	}
	return ""
}

// Declared returns the cluster-wide keys that this config sets and that can change.
func (l *Loaded) Declared() clusterinfo.Settings {
	declared := clusterinfo.Settings{}
	for _, k := range keyTable(Names{}) {
		if k.scope == ofCluster && l.Has(k.name) {
			declared[k.name] = l.text(k)
		}
	}
	return declared
}

// Declaration returns the keys of Declared, and the keys that were removed from the config.
func (l *Loaded) Declaration() clusterinfo.Declaration {
	return clusterinfo.Declaration{Set: l.Declared(), Dropped: l.tracks.dropped}
}

// Conflict is a cluster-wide key that a node's config contradicts.
type Conflict struct {
	Key, Origin, Own, Cluster string
	// Fixed is set for a key that the cluster cannot change.
	Fixed bool
}

func (c Conflict) String() string {
	return fmt.Sprintf("%s is %s here (%s), and %s in the cluster", c.Key, cmp.Or(c.Own, "empty"), c.Origin, cmp.Or(c.Cluster, "not set"))
}

// Inherit returns Spec with the cluster's value for every cluster-wide key. It also lists the keys in which the config
// contradicts the cluster.
func (l *Loaded) Inherit(decided clusterinfo.Fixed, current clusterinfo.Settings) (v1.Spec, []Conflict) {
	spec := l.Spec
	var conflicts []Conflict
	items := func(text string) []string { return strings.FieldsFunc(text, func(c rune) bool { return c == ',' }) }
	for _, k := range keyTable(Names{}) {
		if k.scope != ofCluster && k.scope != fixed {
			continue
		}
		own, value := l.text(k), cmp.Or(decided.Settings()[k.name], current[k.name], k.fallback)
		same := own == value
		switch field := k.field(&spec).(type) {
		case *string:
			*field = value
		case **bool:
			if *field = nil; value != "" {
				*field = new(value == "true")
			}
			same = own == cmp.Or(value, "false")
		case *[]string:
			*field = items(value)
			same = slices.Equal(slices.Sorted(slices.Values(items(own))), slices.Sorted(slices.Values(*field)))
		}
		if l.Has(k.name) && !same {
			conflicts = append(conflicts, Conflict{k.name, l.Origin(k.name), own, value, k.scope == fixed})
		}
	}
	return spec, conflicts
}
