package config

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Converted is a k3s or RKE2 configuration in our form.
type Converted struct {
	// YAML is a configuration file. It holds the tokens that were carried over.
	YAML []byte
	// Notes say, each with its place, what was left out or needs a look. They hold no secret.
	Notes []string
}

// peerKey is a key of k3s or RKE2, after its drop-ins.
type peerKey struct {
	at    place
	items []item
	// nested is set if it holds more than values.
	nested bool
}

// Convert reads a k3s or RKE2 config.yaml and its drop-ins. Of src it uses Path and Names. Its error is
// always an [*Error].
func Convert(src Sources) (*Converted, error) {
	l := newLoader(src)
	given := map[string]peerKey{}
	l.applyFiles(src.Path, exists(src.Path+".d"), func(root *node, _ []byte, _ bool) { l.readPeerKeys(root, given) })
	if len(l.faults) > 0 {
		return nil, &Error{faults: l.faults}
	}

	// From here on a fault only costs one value.
	c := converter{loader: l, values: map[string][]item{}}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		c.convert(name, given[name])
	}
	c.supply("kubeconfig.path", "/etc/keelson/kubeconfig.yaml", "kubeconfig.mode", "kubeconfig.group")
	c.supply("credentialProvider.config", "/var/lib/rancher/credentialprovider/config.yaml", "credentialProvider.binDir")
	c.supply("credentialProvider.binDir", "/var/lib/rancher/credentialprovider/bin", "credentialProvider.config")
	if beside := filepath.Join(filepath.Dir(src.Path), registriesFile); exists(beside) && c.values["registries.file"] == nil {
		l.fail(place{source: beside}, "works as it is; copy it to %s", filepath.Dir(DefaultPath))
	}
	settings := c.settings()

	slices.SortStableFunc(l.faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.at.source, b.at.source), cmp.Compare(a.at.line, b.at.line))
	})
	converted := &Converted{YAML: yamlOf(settings), Notes: l.Warnings}
	for _, f := range l.faults {
		converted.Notes = append(converted.Notes, f.String())
	}
	return converted, nil
}

// readPeerKeys applies one file: a key replaces the earlier one, and "key+" adds to it.
func (l *loader) readPeerKeys(root *node, given map[string]peerKey) {
	for _, p := range l.entries(pair{name: "the file", at: root.at, value: root}) {
		if p.name == "apiVersion" {
			l.fail(p.at, "a config.yaml of k3s or RKE2 has no apiVersion; name one of theirs")
		}
		name, adds := strings.CutSuffix(p.name, "+")
		key := peerKey{at: p.at}
		if adds {
			key.items, key.nested = given[name].items, given[name].nested
		}
		values := []*node{p.value}
		if p.value.kind == listNode {
			values = p.value.items
		}
		for _, value := range values {
			if value.kind == listNode || value.kind == mapNode {
				key.nested = true
			} else if !value.unset() {
				key.items = append(key.items, item{value.text, value.at})
			}
		}
		given[name] = key
	}
}

type converter struct {
	*loader
	// values are checked, and by our keys' names.
	values map[string][]item
}

func (c converter) key(name string) key {
	return c.keys[slices.IndexFunc(c.keys, func(k key) bool { return k.name == name })]
}

// carry takes one value over, or says why not.
func (c converter) carry(k key, it item) {
	var err error
	if name, value, _ := strings.Cut(it.text, "="); k.isMapping() {
		err = k.acceptEntry(name, value)
	} else {
		_, err = k.accept(it.text)
	}
	if err != nil {
		c.fail(it.at, "left out: %s %v", k.subject(len(c.values[k.name]), it.text), err)
		return
	}
	c.values[k.name] = append(c.values[k.name], it)
}

// supply sets a key that others need, and for which the peers have a default.
func (c converter) supply(name, value string, neededBy ...string) {
	for _, other := range neededBy {
		if items := c.values[other]; items != nil && c.values[name] == nil {
			c.values[name] = []item{{value, items[0].at}}
			c.fail(items[0].at, "%s needs %s, which is set to %s", other, name, value)
		}
	}
}

// settings returns the keys that have a value, and notes what is wrong with them together.
func (c converter) settings() []Setting {
	c.applyDefaults()
	for _, k := range c.keys {
		switch items := c.values[k.name]; {
		case items == nil:
		case k.isMapping():
			for _, it := range items {
				name, value, _ := strings.Cut(it.text, "=")
				c.setEntry(k, it.at, name, value)
			}
		default:
			c.set(k, items[0].at, items...)
		}
	}
	c.reconcile()
	settings := slices.DeleteFunc(c.Settings(), func(s Setting) bool { return !c.Given(s.Key) })
	for i, s := range settings {
		if s.Hidden {
			settings[i].Value, settings[i].Hidden = c.text(c.key(s.Key)), false
		}
	}
	return settings
}

func (c converter) leaveOut(at place, what, why string, args ...any) {
	c.fail(at, "left out: %s %s", what, fmt.Sprintf(why, args...))
}
