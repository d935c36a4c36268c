package render_test

import (
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func TestWhatAddOnsNeedOfThePlan(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*render.Input)
		want   []string
	}{
		"runtimes that were found": {func(in *render.Input) {
			in.Host.Runtimes, in.Config.DefaultRuntime = map[string]string{"crun": "/usr/bin/crun", "runsc": "/usr/bin/containerd-shim-runsc-v1"}, "crun"
		}, []string{"BinaryName = '/usr/bin/crun'", "containerd-shim-runsc-v2", "runtime.keelson.dev/runsc", "default_runtime_name = 'crun'"}},
		"a chained plugin": {func(in *render.Input) {
			in.Node.PodSubnet, in.Host.CNI = in.Node.PodCIDR, facts.CNI{Shared: true, Chained: []map[string]any{{"type": "istio-cni"}}}
		}, []string{"conf_dir = '/etc/cni/net.d'", "/etc/cni/net.d/10-keelson.conflist", `"type": "istio-cni"`}},
		"a cloud": {func(in *render.Input) { in.Config.CloudProvider.Name = "external" }, []string{"--healthz-bind-address=0.0.0.0:10256"}},
		"shared images behind a proxy": {func(in *render.Input) {
			in.Config.Registries.Share, in.Config.Proxy.HTTPS = new(true), "http://proxy.test"
		}, []string{".cluster.local,ADDRESS"}},
		"metrics": {func(in *render.Input) {
			in.Stacks = append(in.Stacks, stack.Definition{Name: component.MetricsStack, Render: func(stack.Context) (map[string][]byte, error) { return nil, nil }})
		}, []string{"--metrics-bind-address=ADDRESS:10249", "- --bind-address=ADDRESS", "--listen-metrics-urls=http://ADDRESS:2381"}},
	} {
		var address string
		text := planText(t, func(in *render.Input) { c.change(in); address = in.Node.Address().String() })
		for _, want := range c.want {
			if !strings.Contains(text, strings.ReplaceAll(want, "ADDRESS", address)) {
				t.Errorf("%s: the plan lacks %q", name, want)
			}
		}
	}
}

func TestADropInsRuntimeGetsTheNodesCgroupDriver(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Node.CgroupDriver = facts.SystemdDriver
	in.ContainerdDropIns = []config.ContainerdDropIn{{Path: "/x/99-nvidia.toml", Text: `version = 2
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/usr/bin/nvidia-container-runtime"}`}}
	plan, err := in.Plan()
	must(t, err)
	files := map[string]string{}
	for _, file := range plan.Files {
		files[file.Path] = string(file.Content)
	}
	copied := in.Layout.ContainerdDropInDir + "/1-99-nvidia.toml"
	if !strings.Contains(files[copied], "SystemdCgroup = true") || !strings.Contains(files[copied], "nvidia-container-runtime") || !strings.Contains(files[in.Layout.ContainerdConfig], copied) {
		t.Errorf("the copy is:\n%s", files[copied])
	}
	if plan.NodeLabels[render.RuntimeLabel+"nvidia"] != "true" {
		t.Errorf("the labels are %v", plan.NodeLabels)
	}
}
