package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Vetted is a valid configuration file for another host.
type Vetted struct {
	Spec v1.Spec
	// Declared holds the config's cluster-wide keys that can change, and Fixed holds those that cannot.
	Declared, Fixed clusterinfo.Settings
}

// Vet checks a config that a program has generated for another host. No person has seen its lines, so the faults name only keys.
// The names of profiles and stacks are not checked, since only the build that runs the node knows them.
func Vet(content []byte, agent bool) (Vetted, error) {
	if len(content) > maxFileSize {
		return Vetted{}, fmt.Errorf("it is larger than %d MiB; move what is large into files", maxFileSize>>20)
	}
	l, parsed := loadAlone(content, agent)
	if parsed {
		l.reconcile()
		l.reconcileStacks(nil)
		l.checkArguments(Components{})
		if agent {
			l.reconcileAgent()
		}
	}
	if len(l.faults) > 0 {
		return Vetted{}, l.withoutLines()
	}
	vetted := Vetted{l.Spec, l.Declared(), clusterinfo.Settings{}}
	for _, k := range l.keys {
		if k.scope == fixed && l.Given(k.name) {
			vetted.Fixed[k.name] = l.text(k)
		}
	}
	return vetted, nil
}

// VetRegistries is like Vet, for a registries.yaml.
func VetRegistries(content []byte) error {
	root, wrong := parse(content, place{Source: registriesFile})
	if wrong != nil {
		return wrong
	}
	l := newLoader(Sources{})
	if l.readRegistries(root); len(l.faults) > 0 {
		return l.withoutLines()
	}
	return nil
}

func (l *loader) withoutLines() error {
	var messages []string
	for _, f := range l.faults[:min(len(l.faults), maxFaultsShown)] {
		messages = append(messages, f.Message)
	}
	return errors.New(strings.Join(messages, "\n"))
}

func loadAlone(content []byte, agent bool) (l *loader, parsed bool) {
	l = newLoader(Sources{Names: Names{Any: true}, Agent: agent})
	l.applyDefaults()
	root, wrong := parse(content, place{Source: "config"})
	if wrong != nil {
		l.faults = []fault{*wrong}
		return l, false
	}
	l.applyDocument(root, true)
	return l, true
}

// Keys returns what a configuration file has under spec, as JSON in which each value still has its exact text.
func Keys(content []byte, agent bool) ([]byte, error) {
	l, _ := loadAlone(content, agent)
	if len(l.faults) > 0 {
		return nil, &Error{faults: l.faults}
	}
	root, wrong := parse(l.file(func(s Setting) bool { return l.Given(s.Key) }, func(string) bool { return false }), place{Source: "config"})
	if wrong != nil {
		return nil, wrong
	}
	document, wrong := root.Typed(true)
	if wrong != nil {
		return nil, wrong
	}
	keys, _ := document.(map[string]any)["spec"].(map[string]any)
	if keys == nil {
		keys = map[string]any{}
	}
	return json.Marshal(keys)
}
