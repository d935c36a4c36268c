package runner

import (
	"slices"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

// server returns the runner of a default server, on which nothing runs.
func server(t *testing.T) *Runner {
	input := rendertest.Server(t, t.TempDir())
	desired, err := apply.Render(input, input.Secrets.On(pki.Terms{}), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return &Runner{Desired: desired}
}

func TestACauseHidesItsConsequences(t *testing.T) {
	checks := server(t).Checks()
	healthy := []string{component.Containerd, component.Kubelet, component.Scheduler}
	var found []health.Component
	for _, c := range checks {
		found = append(found, health.Component{Name: c.Name, Healthy: slices.Contains(healthy, c.Name), Detail: "symptom"})
	}
	if blame(checks, found); len(found) != 9 {
		t.Errorf("a default server has %d components", len(found))
	}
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

func TestAnUnknownNameIsAnError(t *testing.T) {
	r := server(t)
	if err := r.Await(t.Context(), nil, component.RegistryRelay); err != nil {
		t.Errorf("a component that is not wanted: %v", err)
	} else if err := r.Await(t.Context(), nil, "kublet"); err == nil {
		t.Error("a misspelt component counts as healthy")
	}
}

func TestWhichPodsAreRevived(t *testing.T) {
	now := time.Now()
	ago := func(seconds time.Duration) time.Time { return now.Add(-seconds * time.Second) }
	for _, test := range []struct {
		why, name string
		container cri.Container
		want      bool
	}{
		{"it ended while etcd was down", component.APIServer, cri.Container{Started: ago(100), Ended: ago(70)}, true},
		{"it runs", component.APIServer, cri.Container{Started: ago(100)}, false},
		{"the kubelet is about to restart it", component.APIServer, cri.Container{Started: ago(100), Ended: ago(1)}, false},
		{"it fails with all it needs in place", component.Scheduler, cri.Container{Started: ago(50), Ended: ago(10)}, false},
		{"it has lost an election", component.KubeVIP, cri.Container{Started: ago(50), Ended: ago(10)}, true},
		{"it crashes at once", component.KubeVIP, cri.Container{Started: ago(11), Ended: ago(10)}, false},
	} {
		if got := worthReviving(test.name, test.container, ago(60), now); got != test.want {
			t.Errorf("%s, %s: got %t", test.name, test.why, got)
		}
	}
}
