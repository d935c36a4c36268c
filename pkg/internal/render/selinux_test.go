package render_test

import (
	"maps"
	"testing"

	"keelson.dev/keelson/pkg/internal/host"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/render/rendertest"
)

func TestWhatSELinuxConfines(t *testing.T) {
	const runtime, control = "system_u:system_r:keelson_runtime_t:s0", "keelson_control_t"
	with := func(api, scheduler string) map[string]string {
		return map[string]string{render.Containerd: runtime, render.APIServer: api, render.ControllerManager: control, render.Scheduler: scheduler}
	}
	for name, c := range map[string]struct {
		change func(*render.Input)
		want   map[string]string
	}{
		"turned off": {func(in *render.Input) { in.Config.SELinux = nil }, nil},
		"the stock audit log": {func(in *render.Input) {
			in.Config.APIServer.ExtraArgs = []string{"--audit-log-path=/var/log/kubernetes/audit/a.log"}
		}, with(control, control)},
		"an audit log anywhere": {func(in *render.Input) {
			in.Config.APIServer.ExtraArgs = []string{"--audit-log-path=/var/log/kubernetes2/a.log"}
		}, with("spc_t", control)},
		"a mount of the user's": {func(in *render.Input) { in.Config.Scheduler.ExtraMounts = []string{"/etc/kubernetes/mine:/mine:rw"} }, with(control, "spc_t")},
	} {
		in := rendertest.Server(t, "/")
		in.Host.SELinux, in.Config.SELinux = host.SELinux{Policy: "default", Module: true, Containers: true}, new(true)
		c.change(&in)
		plan, err := in.Plan()
		must(t, err)
		got := map[string]string{}
		for _, process := range plan.Processes {
			if process.Label != "" {
				got[process.Name] = process.Label
			}
		}
		for _, pod := range plan.StaticPods {
			if options := pod.Pod.Spec.SecurityContext.SELinuxOptions; options != nil {
				got[pod.Pod.Name] = options.Type
			}
		}
		if !maps.Equal(got, c.want) || len(plan.Labels) == 0 {
			t.Errorf("%s: got %v and %d labels, want %v", name, got, len(plan.Labels), c.want)
		}
	}
}
