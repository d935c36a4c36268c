package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v4"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// tree is a mapping in a description that is being written. Its values use the description's notation, and a list is a []any.
type tree map[string]any

func newDraft(name string) (file, spec tree) {
	spec = tree{}
	return tree{"apiVersion": v1.APIVersion, "kind": Kind, "metadata": tree{"name": name}, "spec": spec}, spec
}

// under returns the mapping at a path, which it makes if need be.
func (t tree) under(path ...string) tree {
	for _, name := range path {
		if t[name] == nil {
			t[name] = tree{}
		}
		t, _ = t[name].(tree)
	}
	return t
}

// set leaves out an empty value.
func (t tree) set(value any, path ...string) {
	if value != "" && value != 0 {
		t.under(path[:len(path)-1]...)[path[len(path)-1]] = value
	}
}

// add appends to a list.
func (t tree) add(value any, path ...string) {
	parent, name := t.under(path[:len(path)-1]...), path[len(path)-1]
	items, _ := parent[name].([]any)
	parent[name] = append(items, value)
}

// MarshalYAML writes the identifying keys first.
func (t tree) MarshalYAML() (any, error) {
	rank := func(name string) int { return -slices.Index([]string{"target", "role", "address"}, name) }
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, name := range slices.SortedFunc(maps.Keys(t), func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) }) {
		key, value := new(yaml.Node), new(yaml.Node)
		if err := errors.Join(key.Encode(name), value.Encode(t[name])); err != nil {
			return nil, err
		}
		mapping.Content = append(mapping.Content, key, value)
	}
	return mapping, nil
}

func (t tree) yaml() ([]byte, error) {
	return yaml.Dump(t, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
}

// Outline holds the input for a new description.
type Outline struct {
	Name string
	// Hosts and Bastion have the form [USER@]HOST[:PORT]. The first Servers hosts become servers. If Servers is 0, three hosts
	// do, or one if there are fewer than three.
	Hosts                      []string
	Servers                    int
	User, Key, Bastion, Binary string
}

// YAML returns the description.
func (o Outline) YAML() ([]byte, error) {
	servers := cmp.Or(o.Servers, 3)
	if _, err := config.NodeName(o.Name); err != nil {
		return nil, fmt.Errorf("the name %q %w", o.Name, err)
	} else if _, err := remote.ParseTarget(o.Bastion); err != nil && o.Bastion != "" {
		return nil, fmt.Errorf("the bastion %q %w", o.Bastion, err)
	} else if len(o.Hosts) == 0 || o.Servers < 0 || o.Servers > len(o.Hosts) {
		return nil, errors.New("give the address of each host, and at least one for each server")
	} else if servers > len(o.Hosts) {
		servers = 1
	}
	file, spec := newDraft(o.Name)
	for key, value := range map[string]string{"user": o.User, "key": o.Key, "bastion": o.Bastion} {
		spec.set(escape(value), "ssh", key)
	}
	spec.set(escape(o.Binary), "binary", "file")
	for i, text := range o.Hosts {
		target, err := remote.ParseTarget(text)
		if err != nil {
			return nil, fmt.Errorf("%q is not [USER@]HOST[:PORT]", text)
		} else if slices.Contains(o.Hosts[:i], text) {
			return nil, fmt.Errorf("%s is there twice; list each host once", text)
		}
		host := tree{"address": target.Address, "role": clusterinfo.Agent}
		if i < servers {
			host["role"] = clusterinfo.Server
		}
		host.set(escape(target.User), "ssh", "user")
		host.set(target.Port, "ssh", "port")
		spec.add(host, "hosts")
	}
	return file.yaml()
}
