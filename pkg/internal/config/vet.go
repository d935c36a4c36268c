package config

import (
	"errors"
	"fmt"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// Vet checks a configuration file that a program has made for another host, and returns its values. Nobody has seen the
// file's lines, so the faults name only keys. The names of profiles and stacks are left to the build that will read them.
func Vet(content []byte, agent bool) (v1.Spec, error) {
	if len(content) > maxFileSize {
		return v1.Spec{}, fmt.Errorf("it is larger than %d MiB; move what is large into files", maxFileSize>>20)
	}
	l := newLoader(Sources{Names: Names{Any: true}, Agent: agent})
	l.applyDefaults()
	if root, wrong := parse(content, place{Source: "config"}); wrong != nil {
		l.faults = []fault{*wrong}
	} else {
		l.applyDocument(root, true)
		l.reconcile()
		l.reconcileStacks(nil)
		l.checkArguments(Components{})
		if agent {
			l.reconcileAgent()
		}
	}
	var faults []string
	for _, f := range l.faults[:min(len(l.faults), maxFaultsShown)] {
		faults = append(faults, f.Message)
	}
	if faults != nil {
		return l.Spec, errors.New(strings.Join(faults, "\n"))
	}
	return l.Spec, nil
}
