package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// The programs whose configuration Convert reads.
const (
	K3s  = "k3s"
	RKE2 = "rke2"
)

// peerKey is a key of k3s or RKE2, with its drop-ins applied.
type peerKey struct {
	at    place
	items []item
	// nested is set if the key holds more than plain values.
	nested bool
}

type converter struct {
	Remarks
	src  Sources
	keys []key
	// from is K3s or RKE2. role is empty for a joining node that may be a server or an agent.
	from string
	role clusterinfo.Role
	// joins is set for a node that gets the cluster's settings from another node.
	joins bool
	given map[string]peerKey
	// values holds the checked values, by the names of Keelson's keys.
	values map[string][]item
}

// Convert reads a k3s or RKE2 config.yaml and its drop-ins. It works out from and role if they are empty. It ignores src.Env and
// src.Flags. Its error is always an [*Error].
func Convert(src Sources, from string, role clusterinfo.Role) (*Converted, error) {
	l := newLoader(src)
	c := &converter{src: src, keys: l.keys, from: from, role: role, given: map[string]peerKey{}, values: map[string][]item{}}
	l.applyFiles(src.Path, exists(src.Path+".d"), func(root *node, _ []byte, _ bool) { l.readPeerKeys(root, c.given) })
	if len(l.faults) > 0 {
		return nil, &Error{faults: l.faults}
	}
	maps.DeleteFunc(c.given, func(_ string, k peerKey) bool { return len(k.items) == 0 && !k.nested })
	if c.joins = c.has("server") || role == clusterinfo.Agent; !c.joins {
		c.role = clusterinfo.Server
	}
	if from == "" {
		c.from = c.recognise()
	}

	// From here on, a fault drops one value and does not fail the conversion.
	for _, name := range slices.Sorted(maps.Keys(c.given)) {
		c.convert(name, c.given[name])
	}
	c.keepDefaults()
	c.mountFiles()
	c.keepToRole()
	result := c.prune()
	if len(result.faults) > 0 {
		return nil, &Error{faults: result.faults}
	}
	c.noteOldPaths()

	settings := slices.DeleteFunc(result.Settings(), func(s Setting) bool { return !result.Given(s.Key) })
	for i, s := range settings {
		if s.Hidden {
			settings[i].Value, settings[i].Hidden = result.text(c.key(s.Key)), false
		}
	}
	converted := c.With(yamlOf(settings))
	converted.Notes = slices.Concat(l.Warnings, converted.Notes, result.Warnings)
	return converted, nil
}

// readPeerKeys applies one file: a key replaces the earlier one, and "key+" adds to it.
func (l *loader) readPeerKeys(root *node, given map[string]peerKey) {
	for _, p := range l.entries(pair{Name: "the file", At: root.At, Value: root}) {
		if p.Name == "apiVersion" {
			l.fail(p.At, "a config.yaml of k3s or RKE2 has no apiVersion; name one of theirs")
		}
		name, adds := strings.CutSuffix(p.Name, "+")
		key := peerKey{at: p.At}
		if adds {
			key.items, key.nested = given[name].items, given[name].nested
		}
		values := []*node{p.Value}
		if p.Value.Kind == yamltree.List {
			values = p.Value.Items
		}
		for _, value := range values {
			if value.Kind == yamltree.List || value.Kind == yamltree.Mapping {
				key.nested = true
			} else if !value.Unset() {
				key.items = append(key.items, item{value.OneLine(), value.At})
			}
		}
		given[name] = key
	}
}

func (c *converter) key(name string) key {
	return c.keys[slices.IndexFunc(c.keys, func(k key) bool { return k.name == name })]
}

// has reports whether the source has a key.
func (c *converter) has(name string) bool { return len(c.given[name].items) > 0 }

// last returns the value of a single-valued key of the source.
func (c *converter) last(name string) string {
	if items := c.given[name].items; len(items) > 0 {
		return items[len(items)-1].text
	}
	return ""
}

// value returns the value of a single-valued key of the result.
func (c *converter) value(name string) string {
	if items := c.values[name]; len(items) > 0 {
		return items[0].text
	}
	return ""
}

// on reports whether a key of the source is true.
func (c *converter) on(name string) bool {
	value, _ := checkBool(c.last(name)) // convert reports what is neither
	return value == "true"
}

// at returns the position of a key of the source, or just the file if the key is absent.
func (c *converter) at(name string) place { return cmp.Or(c.given[name].at, place{Source: c.src.Path}) }

// carry copies one value into the result, or records why it cannot.
func (c *converter) carry(name string, it item) {
	k := c.key(name)
	var err error
	switch entry, value, _ := strings.Cut(it.text, "="); {
	case k.shape == trees:
		_, err = k.check(entry)
	case k.isMapping():
		err = k.acceptEntry(entry, value)
	default:
		_, err = k.accept(it.text)
	}
	switch {
	case err != nil:
		c.Decide(it.at, "left out: %s %v", k.subject(len(c.values[name]), it.text), err)
	case k.shape == single:
		c.values[name] = []item{it}
	default:
		c.values[name] = append(c.values[name], it)
	}
}

// keepToRole drops the keys that a node of this role does not accept.
func (c *converter) keepToRole() {
	for _, k := range c.keys {
		switch items := c.values[k.name]; {
		case items == nil:
			continue
		case c.joins && (k.name == "disable" || k.name == "enable"):
			c.Note(items[0].at, "left out: a node that joins gets its list of stacks from the cluster")
		case k.scope == ofServer && c.role == clusterinfo.Agent:
			c.Note(items[0].at, "left out: %s applies only to a server", k.name)
		case k.scope == ofServer && c.role == "":
			c.Decide(items[0].at, "left out: %s applies only to a server. If this node is one, convert again with --role server; if not, with --role agent", k.name)
		default:
			continue
		}
		delete(c.values, k.name)
	}
}

// load validates all values together, as a node would. It leaves out the key without.
func (c *converter) load(without string) *loader {
	l := newLoader(c.src)
	l.agent = c.role != clusterinfo.Server
	l.applyDefaults()
	for _, k := range c.keys {
		items := c.values[k.name]
		if items == nil || k.name == without {
			continue
		} else if !k.isMapping() {
			l.set(k, items[0].at, items...)
			continue
		}
		for _, it := range items {
			if name, value, _ := strings.Cut(it.text, "="); k.shape == trees {
				l.overrideTree(k, it.at, name, value)
			} else {
				l.setEntry(k, it.at, name, value)
			}
		}
	}
	l.reconcile()
	l.reconcileStacks(c.src.CheckStack)
	l.checkArguments(c.src.Components)
	if l.Given("registries.file") {
		l.applyRegistries("")
	}
	if l.agent {
		l.reconcileAgent()
	}
	return l
}

// prune leaves out keys until the rest is valid.
func (c *converter) prune() *loader {
	for {
		l := c.load("")
		if len(l.faults) == 0 {
			return l
		}
		wrong := l.faults[0]
		// The key at the fault's place is tried first.
		names := slices.Sorted(maps.Keys(c.values))
		there := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !slices.ContainsFunc(c.values[name], func(it item) bool { return it.at == wrong.At })
		})
		names = append(there, names...)
		i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(c.load(name).faults, wrong) })
		if i < 0 {
			return l
		}
		c.Decide(wrong.At, "%s is left out: %s", names[i], wrong.Message)
		delete(c.values, names[i])
	}
}
