package config

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// distance counts the edits between two names, ignoring case and punctuation. near says whether they are few enough for a typo.
func distance(typed, known string) (edits int, near bool) {
	if len(typed) > 4*maxQuoted {
		return 0, false
	}
	fold := func(name string) string {
		return strings.Map(func(r rune) rune {
			if strings.ContainsRune("-_. ", r) {
				return -1
			}
			return r
		}, strings.ToLower(name))
	}
	typed, known = fold(typed), fold(known)
	const most = 2
	if len(typed) > len(known)+most {
		return 0, false
	}
	edits = levenshtein.ComputeDistance(typed, known)
	// Two edits make one short word into another, unless they only swap letters.
	sorted := func(name string) []byte { return slices.Sorted(slices.Values([]byte(name))) }
	return edits, edits < most || (edits == most && (len(known) > 5 || slices.Equal(sorted(typed), sorted(known))))
}

// nearestVariable returns the known variable for which name may be a typo, or "".
func nearestVariable(keys []key, name string) string {
	best, fewest := "", math.MaxInt
	try := func(variable string, spellings ...string) {
		for _, spelling := range spellings {
			edits, near := distance(strings.TrimPrefix(name, envPrefix), strings.TrimPrefix(spelling, envPrefix))
			if near && edits < fewest {
				best, fewest = variable, edits
			}
		}
	}
	try(configVariable, configVariable, "config-file", "config-path")
	try(sandboxVariable, sandboxVariable)
	for _, k := range keys {
		try(k.variable(), k.spellings()...)
	}
	return best
}

// slot is a name that may stand in one mapping of a file.
type slot struct {
	parent, name string
	spellings    []string
}

func slots(keys []key) []slot {
	all := []slot{{name: "apiVersion"}, {name: "kind"}, {name: "spec"}}
	for _, k := range keys {
		parent, levels := "spec", strings.Split(k.name, ".")
		for _, section := range levels[:len(levels)-1] {
			if !strings.HasPrefix(all[len(all)-1].parent+".", parent+"."+section+".") {
				all = append(all, slot{parent: parent, name: section})
			}
			parent += "." + section
		}
		all = append(all, slot{parent, levels[len(levels)-1], k.spellings()})
	}
	return all
}

func namesUnder(keys []key, parent string) []string {
	var names []string
	for _, s := range slots(keys) {
		if s.parent == parent {
			names = append(names, s.name)
		}
	}
	return names
}

// unknownKey says what is wrong with a name in the mapping at parent, and where it might belong.
func unknownKey(keys []key, parent, name string) string {
	var (
		best   slot
		homes  []string // the mappings in which this very name is right
		lowest = math.MaxInt
	)
	for _, s := range slots(keys) {
		if s.name == name {
			homes = append(homes, describeParent(s.parent))
		}
		for _, spelling := range append([]string{s.name}, s.spellings...) {
			edits, near := distance(name, spelling)
			// Of two names that are equally near, the one that belongs here wins.
			score := 2 * edits
			if s.parent != parent {
				score++
			}
			if near && score < lowest {
				best, lowest = s, score
			}
		}
	}
	switch {
	case len(homes) > 1:
		return fmt.Sprintf("key %q is in the wrong place; move it %s or another component", name, homes[0])
	case len(homes) == 1:
		return fmt.Sprintf("key %q is in the wrong place; it belongs %s", name, homes[0])
	case best.name == "":
		return fmt.Sprintf("unknown key %s; the keys %s are: %s",
			quoteName(name), describeParent(parent), strings.Join(namesUnder(keys, parent), ", "))
	case best.parent == parent:
		return fmt.Sprintf("unknown key %s; did you mean %q?", quoteName(name), best.name)
	}
	return fmt.Sprintf("unknown key %s; did you mean %q %s?", quoteName(name), best.name, describeParent(best.parent))
}

func describeParent(parent string) string {
	if parent == "" {
		return "at the top level"
	}
	return fmt.Sprintf("under %q", parent)
}

// nearest returns the name for which typed may be a typo, or "".
func nearest(typed string, names []string) (best string) {
	fewest := math.MaxInt
	for _, name := range names {
		if edits, near := distance(typed, name); near && edits < fewest {
			best, fewest = name, edits
		}
	}
	return best
}
