package node

import (
	"slices"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/runner"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

// idleRun is a reconcile run that has not started, of a node with more components than the stock ones.
func idleRun(t *testing.T, role clusterinfo.Role, more ...render.Component) (*run, error) {
	input := rendertest.Server(t, t.TempDir())
	input.Node.Role, input.Components = role, append(input.Components, more...)
	r := &run{in: &inputs.Inputs{Record: nodestate.Record{Role: role}}, desired: &apply.Desired{Input: input}, shared: new(services)}
	steps, err := startUpGraph(r)
	if err == nil {
		r.graph, err = supervise.NewGraph(steps, nil)
	}
	return r, err
}

func hasStep(r *run, name string) bool {
	return slices.ContainsFunc(r.graph.Steps(), func(s health.Step) bool { return s.Name == name })
}

func TestTheGraphsAreWellFormed(t *testing.T) {
	for _, role := range []clusterinfo.Role{clusterinfo.Server, clusterinfo.Agent} {
		r, err := idleRun(t, role)
		if err != nil {
			t.Fatalf("%s: %v", role, err)
		} else if hasStep(r, component.Etcd) != (role == clusterinfo.Server) {
			t.Errorf("%s: runs etcd: %t", role, hasStep(r, component.Etcd))
		} else if _, err := newTasks(r.shared, nil).loops(r); err != nil {
			t.Errorf("%s: %v", role, err)
		}
	}
}

func TestADescriptorIsAllThatAComponentNeeds(t *testing.T) {
	clock := render.Component{
		Name: "clock", Start: render.BeforeKubelet, Program: render.Program{Main: func() int { return 0 }},
		Process: func(in render.Input) render.Process { return in.Child("clock", map[string]string{"port": "123"}) },
		Ports:   render.FixedPorts(render.Port{Number: 123}),
	}
	r, err := idleRun(t, clusterinfo.Server, clock)
	if err != nil {
		t.Fatal(err)
	}
	input := r.desired.Input
	desired, err := apply.Render(input, input.Secrets.On(pki.Terms{}), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	steps, _ := startUpGraph(r)
	process := desired.Target.Processes["clock"]
	for what, has := range map[string]bool{
		"a process":               slices.Equal(process.Args, []string{"--port=123"}),
		"a link to the binary":    slices.Contains(desired.Plan.Links, render.Link{Path: process.Path, Target: "keelson"}),
		"a port for preflight":    slices.Contains(input.Ports(), render.Port{Number: 123, User: "clock"}),
		"a step before kubelet's": slices.ContainsFunc(steps, func(s supervise.Step) bool { return s.Name == component.Kubelet && slices.Contains(s.After, "clock") }),
		"a row in the status":     slices.ContainsFunc((&runner.Runner{Desired: desired}).Checks(), func(c runner.Check) bool { return c.Name == "clock" }),
	} {
		if !has {
			t.Errorf("the component lacks %s", what)
		}
	}
	clock.Start = render.OwnStep
	if _, err := idleRun(t, clusterinfo.Server, clock); err == nil {
		t.Error("a component that no step starts is accepted")
	}
}
