package spec

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/fleet/remote"
)

// draft is a file that is to be written. Its values are in the file's own notation.
type draft struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
	Metadata   tree   `yaml:"metadata"`
	Spec       struct {
		Settings tree        `yaml:",inline"`
		Hosts    []draftHost `yaml:"-"`
	} `yaml:"spec"`
}

type draftHost struct {
	Address  string       `yaml:"address"`
	Role     cluster.Role `yaml:"role"`
	Settings tree         `yaml:",inline"`
}

type tree map[string]any

// set leaves out an empty value.
func (t tree) set(value any, path ...string) {
	if list, isList := value.([]string); value == "" || value == 0 || isList && len(list) == 0 {
		return
	}
	for _, name := range path[:len(path)-1] {
		if t[name] == nil {
			t[name] = tree{}
		}
		t, _ = t[name].(tree)
	}
	t[path[len(path)-1]] = value
}

func newDraft(name string) *draft {
	d := &draft{APIVersion: v1.APIVersion, Kind: Kind, Metadata: tree{"name": name}}
	d.Spec.Settings = tree{}
	return d
}

func (d *draft) yaml() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	d.Spec.Settings["hosts"] = d.Spec.Hosts
	err := errors.Join(encoder.Encode(d), encoder.Close())
	return out.Bytes(), err
}

// Outline is what a first file is made from.
type Outline struct {
	Name string
	// Hosts and Bastion are [USER@]HOST[:PORT]. Servers counts the first hosts that are; 0 is three, or one of fewer.
	Hosts                      []string
	Servers                    int
	User, Key, Bastion, Binary string
}

// YAML returns the file.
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
	d := newDraft(o.Name)
	for key, value := range map[string]string{"user": o.User, "key": o.Key, "bastion": o.Bastion} {
		d.Spec.Settings.set(escape(value), "ssh", key)
	}
	d.Spec.Settings.set(escape(o.Binary), "binary", "file")
	for i, text := range o.Hosts {
		target, err := remote.ParseTarget(text)
		if err != nil {
			return nil, fmt.Errorf("%q is not [USER@]HOST[:PORT]", text)
		} else if slices.Contains(o.Hosts[:i], text) {
			return nil, fmt.Errorf("%s is there twice; list each host once", text)
		}
		host := draftHost{target.Address, cluster.Agent, tree{}}
		if i < servers {
			host.Role = cluster.Server
		}
		host.Settings.set(escape(target.User), "ssh", "user")
		host.Settings.set(target.Port, "ssh", "port")
		d.Spec.Hosts = append(d.Spec.Hosts, host)
	}
	return d.yaml()
}
