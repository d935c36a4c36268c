package node

import (
	"slices"
	"testing"

	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/supervise"
)

func emptyPass() *pass {
	plan := &render.Plan{Stacks: []render.Stack{{Name: dnsComponent}}}
	return &pass{prepared: &prepared{Desired: &Desired{Plan: plan}}, services: &services{}, clients: &clients{}}
}

func TestTheGraphIsWellFormed(t *testing.T) {
	steps := emptyPass().steps()
	if _, err := supervise.NewGraph(steps, nil); err != nil {
		t.Error(err)
	}
	for _, chore := range new(server).chores(nil) {
		if !slices.ContainsFunc(steps, func(s supervise.Step) bool { return s.Name == chore.after }) {
			t.Errorf("the chore %s would wait for ever for the step %q", chore.code, chore.after)
		}
	}
}

func TestACauseHidesItsConsequences(t *testing.T) {
	components := emptyPass().components()
	healthy := []string{render.Containerd, render.Kubelet, render.Scheduler}
	var found []health.Component
	for _, c := range components {
		found = append(found, health.Component{Name: c.name, Healthy: slices.Contains(healthy, c.name), Detail: "symptom"})
	}
	blame(components, found)
	for _, c := range found {
		cause, detail := render.Etcd, ""
		if c.Healthy || c.Name == render.Etcd {
			cause, detail = "", "symptom"
		}
		if c.Cause != cause || c.Detail != detail {
			t.Errorf("%+v: want the cause %q", c, cause)
		}
	}
}
