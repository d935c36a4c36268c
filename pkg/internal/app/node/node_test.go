package node

import (
	"slices"
	"testing"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func emptyPass(role clusterinfo.Role) *pass {
	survey := &Survey{record: nodestate.Record{Role: role}, build: Build{Stacks: []render.NamedStack{{Name: dnsComponent}}}}
	desired := &Desired{Target: &apply.Target{Processes: map[string]supervise.Spec{}}, input: render.Input{Stacks: survey.build.Stacks}}
	for _, name := range append(render.ControlPlane(), component.Etcd, component.Kubelet, component.KubeProxy, component.Balancer, component.PodNetwork) {
		desired.Target.Processes[name] = supervise.Spec{}
	}
	return &pass{prepared: &prepared{Desired: desired, Survey: survey}, services: &services{}, clients: &clients{roster: &members.Roster{}}}
}

func TestTheGraphsAreWellFormed(t *testing.T) {
	for _, role := range []clusterinfo.Role{clusterinfo.Server, clusterinfo.Agent} {
		steps := emptyPass(role).steps()
		if _, err := supervise.NewGraph(steps, nil); err != nil {
			t.Errorf("%s: %v", role, err)
		}
		has := func(name string) bool {
			return slices.ContainsFunc(steps, func(s supervise.Step) bool { return s.Name == name })
		}
		if has(component.Etcd) != (role == clusterinfo.Server) {
			t.Errorf("%s: runs etcd: %t", role, has(component.Etcd))
		}
		for _, chore := range (&supervisor{Options: Options{Role: role}}).chores() {
			if chore.after != "" && !has(chore.after) {
				t.Errorf("%s: the chore %s would wait for ever for the step %q", role, chore.code, chore.after)
			}
		}
	}
}

func TestCheckSkew(t *testing.T) {
	for own, want := range map[string][2]bool{"v1.36.0": {false, true}, "v1.38.0": {true, false}, "v1.39.0": {false, false}} {
		if got := [2]bool{checkSkew(clusterinfo.Server, own, "v1.37.2", true) == nil, checkSkew(clusterinfo.Agent, own, "v1.37.2", true) == nil}; got != want {
			t.Errorf("%s may join a managed cluster as a server and as an agent: %v, want %v", own, got, want)
		}
	}
	for own, want := range map[string][2]bool{ // whether a server and an agent may join
		"v1.37.0+keelson1": {true, true}, "v1.37.9": {true, true}, "v1.36.2": {false, true}, "v1.34.0": {false, true},
		"v1.33.9": {false, false}, "v1.38.0": {false, false}, "": {true, true},
	} {
		if got := [2]bool{checkSkew(clusterinfo.Server, own, "v1.37.2", false) == nil, checkSkew(clusterinfo.Agent, own, "v1.37.2", false) == nil}; got != want {
			t.Errorf("%q: got %v", own, got)
		}
	}
}

func TestACauseHidesItsConsequences(t *testing.T) {
	components := emptyPass(clusterinfo.Server).components()
	healthy := []string{component.Containerd, component.Kubelet, component.Scheduler}
	var found []health.Component
	for _, c := range components {
		found = append(found, health.Component{Name: c.name, Healthy: slices.Contains(healthy, c.name), Detail: "symptom"})
	}
	blame(components, found)
	for _, c := range found {
		cause, detail := component.Etcd, ""
		if c.Healthy || c.Name == component.Etcd {
			cause, detail = "", "symptom"
		}
		if c.Cause != cause || c.Detail != detail {
			t.Errorf("%+v: want the cause %q", c, cause)
		}
	}
}
