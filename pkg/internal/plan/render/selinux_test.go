package render_test

import (
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func TestWhatSELinuxConfines(t *testing.T) {
	const runtime, control = "system_u:system_r:keelson_runtime_t:s0", "keelson_control_t"
	with := func(api, scheduler string) map[string]string {
		return map[string]string{component.Containerd: runtime, component.APIServer: api, component.ControllerManager: control, component.Scheduler: scheduler}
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
		in.Host.SELinux, in.Config.SELinux = facts.SELinux{Policy: "default", Module: true, Containers: true}, new(true)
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

func TestConfinedContainerdCanReadWhatItsFilesName(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Config.Registries.Share = new(true)
	plan, err := in.Plan()
	must(t, err)
	var named []string
	for _, file := range plan.Files {
		if filepath.Base(file.Path) == "hosts.toml" {
			named = append(append(named, file.Path), regexp.MustCompile(`/(etc|var)/[^'"]+`).FindAllString(string(file.Content), -1)...)
		}
	}
	if len(named) < 4 {
		t.Fatalf("found only %q", named)
	}
	for _, path := range append(named, "/etc/keelson/mirror.key") {
		kind := ""
		for _, label := range in.Layout.Labels() {
			if strings.HasPrefix(path+"/", label.Path+"/") {
				kind = label.Type
			}
		}
		if kind != layout.ConfType {
			t.Errorf("%s is %s", path, kind)
		}
	}
}
