package render_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/network/lbpool"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
	"keelson.dev/keelson/pkg/internal/stacks/kubevip"
)

func kubeVIPStack() stack.Definition {
	return stack.Definition{Name: kubevip.Name, Render: kubevip.Render, Conditions: []stack.Condition{kubevip.Wanted}, StaticPod: kubevip.PodFile}
}

func planWithVIP(t *testing.T, vip v1.VIP, change func(*render.Input)) (*render.Plan, *render.StaticPod) {
	t.Helper()
	in := rendertest.Server(t, "/")
	in.Config.VIP, in.Stacks = vip, []stack.Definition{kubeVIPStack()}
	change(&in)
	plan, err := in.Plan()
	if err != nil {
		t.Fatal(err)
	}
	if i := slices.IndexFunc(plan.StaticPods, func(p render.StaticPod) bool { return p.Pod.Name == component.KubeVIP }); i >= 0 {
		return plan, &plan.StaticPods[i]
	}
	return plan, nil
}

func removes(plan *render.Plan) bool {
	return !slices.ContainsFunc(render.StackPodFiles(layout.New("/"), kubevip.Name), func(f render.MarkedFile) bool { return !slices.Contains(plan.Absent, f) })
}

func TestKubeVIPPod(t *testing.T) {
	const stock = "ghcr.io/kube-vip/kube-vip:v1.2.3"
	type settings struct{ Image, Link, API, Address, Services string }
	for name, c := range map[string]struct {
		vip  v1.VIP
		want settings
	}{
		"an address alone": {v1.VIP{Address: "192.0.2.9"}, settings{stock, "eth0", "true", "192.0.2.9", ""}},
		"a pool alone":     {v1.VIP{Pool: []string{"192.0.2.16/28"}}, settings{stock, "eth0", "", "", "true"}},
		"every key": {
			v1.VIP{Address: "2001:db8::9", Pool: []string{"2001:db8::10"}, Interface: "eth1", Image: "example.com/vip:2"},
			settings{"example.com/vip:2", "eth1", "true", "2001:db8::9", "true"},
		},
	} {
		plan, pod := planWithVIP(t, c.vip, func(*render.Input) {})
		if pod == nil || removes(plan) {
			t.Fatalf("%s: kube-vip is not planned", name)
		}
		container, env := pod.Pod.Spec.Containers[0], map[string]string{}
		for _, variable := range container.Env {
			env[variable.Name] = variable.Value
		}
		if diff := cmp.Diff(c.want, settings{container.Image, env["vip_interface"], env["cp_enable"], env["address"], env["svc_enable"]}); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		credential := plan.Kubeconfigs[len(plan.Kubeconfigs)-1]
		if credential.Path != env["k8s_config_file"] || credential.Server != "https://127.0.0.1:6443" || len(credential.Identity.Groups) != 1 ||
			!strings.HasPrefix(credential.Identity.Groups[0], clusterinfo.IdentityPrefix) {
			t.Errorf("%s: the credential is %+v", name, credential)
		}
	}
}

// The guard and the allocator know these names and times as constants, and the stack has them in its YAML.
func TestKubeVIPsYAMLAgreesWithTheNode(t *testing.T) {
	plan, pod := planWithVIP(t, v1.VIP{Address: "192.0.2.9", Pool: []string{"192.0.2.16/28"}}, func(*render.Input) {})
	objects, err := manifest.YAML(plan.Stack(kubevip.Name).Objects)
	must(t, err)
	for _, name := range []string{render.VIPAPILease, render.VIPServicesLease, lbpool.Ledger, plan.Kubeconfigs[len(plan.Kubeconfigs)-1].Identity.CommonName} {
		if !strings.Contains(string(objects), "\n  name: "+name+"\n") {
			t.Errorf("no object is named %s", name)
		}
	}
	want := map[string]string{
		"vip_leasename": render.VIPAPILease, "svc_leasename": render.VIPServicesLease,
		"vip_leaseduration": fmt.Sprint(render.VIPLeaseSeconds), "port": fmt.Sprint(layout.APIPort),
	}
	for _, variable := range pod.Pod.Spec.Containers[0].Env {
		if want[variable.Name] == variable.Value {
			delete(want, variable.Name)
		}
	}
	if len(want) > 0 {
		t.Errorf("the pod lacks %v", want)
	}
}

func TestWithoutKubeVIP(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*render.Input)
		// removes is whether the files are to go, and applies whether the stack's objects stay.
		removes, applies bool
	}{
		"unset":            {func(in *render.Input) { in.Config.VIP = v1.VIP{Image: "example.com/vip:2"} }, true, false},
		"disabled":         {func(in *render.Input) { in.Config.Disable = []string{kubevip.Name} }, true, false},
		"not in the build": {func(in *render.Input) { in.Stacks = nil }, true, false},
		"blocked here":     {func(in *render.Input) { in.BlockedPods = []string{kubevip.Name} }, true, true},
		"an agent":         {func(in *render.Input) { in.Node.Role, in.Secrets = clusterinfo.Agent, nil }, false, false},
	} {
		plan, pod := planWithVIP(t, v1.VIP{Address: "192.0.2.9"}, c.change)
		credential := slices.ContainsFunc(plan.Kubeconfigs, func(k render.Kubeconfig) bool { return k.Identity.CommonName == render.KubeVIPUser })
		if pod != nil || credential || plan.VIP.Address != "" {
			t.Errorf("%s: kube-vip is planned", name)
		}
		applies := slices.ContainsFunc(plan.Stacks, func(s render.Stack) bool { return s.Name == kubevip.Name && !s.Disabled })
		if removes := removes(plan); removes != c.removes || applies != c.applies {
			t.Errorf("%s: removes the files: %t, applies the stack: %t", name, removes, applies)
		}
	}
}
