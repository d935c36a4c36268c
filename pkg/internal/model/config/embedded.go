package config

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// SecretMark ends each line of [Embedded.File] that is not to be shown.
const SecretMark = " # secret"

// Embedded is one node's config, read from a Document that describes several nodes.
type Embedded struct{ l *loader }

// Embed builds a node's config from three layers: shared, then ofRole, then own. An agent takes only per-node keys from shared,
// and inherits the cluster-wide keys from its cluster. The names of profiles and stacks are not checked, since only the build
// that runs the node knows them. reserved maps each forbidden key to the reason.
func (d *Document) Embed(shared, ofRole, own Value, agent bool, reserved map[string]string) Embedded {
	apply := func(l *loader, sections ...Value) {
		for _, section := range sections {
			if !section.Unset() {
				l.applySection(pair{Name: section.name, At: section.at, Value: section.Expanded()}, "spec")
			}
		}
	}
	load := func(section Value) *loader {
		l := newLoader(Sources{Names: Names{Any: true}, Agent: agent})
		l.applyDefaults()
		apply(l, section)
		return l
	}
	l, ofSome := load(shared), load(ofRole)
	// ofSeveral holds the position of each key that applies to more than one host.
	ofSeveral := maps.Clone(l.origins)
	maps.Copy(ofSeveral, ofSome.origins)
	apply(ofSome, own)
	for _, k := range l.keys {
		if at, set := ofSome.origins[k.name]; set && (k.scope == ofCluster || k.scope == fixed) {
			l.fail(at, "%s is the same on every node; move it to the config that all hosts share", k.name)
		} else if at, set := ofSeveral[k.name]; set && slices.Contains([]string{"nodeIP", "externalIP", "bindAddress", "advertiseAddress"}, k.name) {
			l.fail(at, "%s differs from host to host; move it to each host's config", k.name)
		}
		if agent && k.scope != ofNode {
			maps.DeleteFunc(l.origins, func(name string, _ place) bool { return name == k.name || strings.HasPrefix(name, k.name+".") })
		}
	}
	apply(l, ofRole, own)
	for _, name := range slices.Sorted(maps.Keys(reserved)) {
		if l.Given(name) {
			l.fail(l.origins[name], "%s %s", name, reserved[name])
		}
	}
	l.checkArguments(Components{})
	if agent {
		// The keys that an agent inherits are checked with the servers' configs.
		l.reconcileResources()
		l.reconcileAgent()
	} else {
		l.reconcile()
		l.reconcileStacks(nil)
	}
	d.l.faults, d.l.Warnings = append(d.l.faults, l.faults...), append(d.l.Warnings, l.Warnings...)
	return Embedded{l}
}

// Expanded returns a copy of a value that is set, with Expand applied to all its text.
func (v Value) Expanded() *yamltree.Node {
	n := *v.n
	n.Items, n.Pairs = nil, nil
	if n.Kind == yamltree.Scalar && v.d.Expand != nil {
		var err error
		if n.Text, err = v.d.Expand(n.Text); err != nil {
			v.Fail("%v", err)
		}
	}
	for _, item := range v.n.Items {
		n.Items = append(n.Items, Value{v.d, v.name, item.At, item}.Expanded())
	}
	for _, p := range v.n.Pairs {
		p.Value = Value{v.d, p.Name, p.At, p.Value}.Expanded()
		n.Pairs = append(n.Pairs, p)
	}
	return &n
}

// Spec returns the values, with defaults filled in.
func (e Embedded) Spec() v1.Spec { return e.l.Spec }

// Secrets returns the values of the secret keys. Of a URL it returns only the credentials.
func (e Embedded) Secrets() (secrets []string) {
	for _, k := range e.l.keys {
		if !k.secret {
			continue
		} else if address, err := url.Parse(e.l.text(k)); err != nil || address.Host == "" {
			secrets = append(secrets, e.l.text(k))
		} else if password, has := address.User.Password(); has {
			secrets = append(secrets, address.User.String(), password)
		}
	}
	return secrets
}

// File renders a config file with the keys that were given, plus the node's name, its address and one more name for its
// certificate. Each value is on one line. The line ends in SecretMark if the key is or may be secret, or if holdsSecret says so.
func (e Embedded) File(nodeName, nodeIP, tlsSAN string, holdsSecret func(text string) bool) []byte {
	l := Loaded{Spec: e.l.Spec, origins: maps.Clone(e.l.origins)}
	l.Spec.NodeName, l.origins["nodeName"] = nodeName, place{}
	if !l.Given("nodeIP") {
		l.Spec.NodeIP, l.origins["nodeIP"] = nodeIP, place{}
	}
	if name, err := checkSAN(tlsSAN); err == nil && !slices.Contains(l.Spec.TLSSANs, name) {
		l.Spec.TLSSANs, l.origins["tlsSANs"] = append(slices.Clip(l.Spec.TLSSANs), name), place{}
	}
	return l.file(func(s Setting) bool { return l.Given(s.Key) }, holdsSecret)
}

// file renders a config file with the wanted settings, including their secrets.
func (l *Loaded) file(wanted func(Setting) bool, holdsSecret func(text string) bool) []byte {
	keys := keyTable(Names{})
	settings := slices.DeleteFunc(l.Settings(), func(s Setting) bool { return !wanted(s) })
	for i, s := range settings {
		if _, isChart := s.Value.(v1.Chart); isChart {
			s.Value = l.Spec.Charts[s.path[1]]
		} else if s.Hidden {
			s.Value = l.text(keys[slices.IndexFunc(keys, func(k key) bool { return k.name == s.Key })])
		}
		text, _ := json.Marshal(s.Value) // it was made of YAML's values
		if _, isList := s.Value.([]string); isList {
			s.Value = json.RawMessage(text)
		}
		if s.Source = ""; s.Hidden || holdsSecret(string(text)) {
			s.Source = strings.TrimPrefix(SecretMark, " # ")
		}
		s.Hidden = false
		settings[i] = s
	}
	return yamlOf(settings)
}
