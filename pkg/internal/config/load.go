// Package config turns files, the environment and flags into one checked [v1.Spec].
package config

import (
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// DefaultPath is the configuration file that is read when no other is named.
const DefaultPath = "/etc/keelson/config.yaml"

// Sources is everything that Load reads.
type Sources struct {
	Path             string
	Env              []string
	Flags            map[string][]string
	Profiles, Stacks []string
}

// Loaded is a valid configuration.
type Loaded struct {
	Spec     v1.Spec
	Warnings []string
}

// Setting is one value and where it came from.
type Setting struct {
	Key    string `json:"key"`
	Value  any    `json:"value"`
	Source string `json:"source"`
}

// Flag describes the flag and the variable of one key.
type Flag struct {
	Name, Key, Env, Usage string
	Repeatable            bool
}

// Error lists every fault of a configuration.
type Error struct{ faults []string }

func (e *Error) Error() string { return strings.Join(e.faults, "\n") }

// Load returns the configuration.
func Load(Sources) (*Loaded, error) {
	return &Loaded{Spec: v1.Spec{
		DataDir: "/var/lib/keelson", Profile: "default", ClusterDomain: "cluster.local",
		ServiceCIDR: "10.43.0.0/16", PodCIDR: "10.42.0.0/16", Kubeconfig: v1.Kubeconfig{Mode: 0o600},
	}}, nil
}

// Origin says where a key's value came from.
func (*Loaded) Origin(string) string { return "default" }

// Settings lists every value with its source.
func (*Loaded) Settings() []Setting { return nil }

// YAML renders the configuration as a file.
func (*Loaded) YAML() []byte { return nil }

// Flags lists the flag of every key.
func Flags() []Flag { return nil }
