package engine

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

var update = flag.Bool("update", false, "rewrite the golden stacks")

// A change to a pod template in these files restarts that pod in every cluster that upgrades.
func TestGoldenStacks(t *testing.T) {
	dualStack := func(in *render.Input) {
		in.Node.PodCIDR, in.Config.Registries.System = clusterinfo.MustRanges("10.42.0.0/16,fd42::/56"), "r.test/mirror"
		in.Config.Disable = []string{clusterinfo.KubeProxy, clusterinfo.NetworkPolicy}
	}
	for _, c := range []struct {
		stack, variant, values string
		change                 func(*render.Input)
	}{
		{stack: "coredns"},
		{stack: "coredns", variant: "values", values: "{replicas: 3, forward: [192.0.2.9], zones: {corp.test: {hosts: {a.corp.test: 192.0.2.10}}}, corefile: 'own.test { log }'}"},
		{stack: "cilium"},
		{stack: "cilium", variant: "dual-stack", values: "{operatorImage: r.test/operator:1, config: {mtu: 1400, cni-exclusive: null}}", change: dualStack},
		{stack: "kube-vip", change: func(in *render.Input) { in.Config.VIP = v1.VIP{Address: "192.0.2.9"} }},
		{stack: "kube-vip", variant: "pool", change: func(in *render.Input) {
			in.Config.VIP, in.Config.Registries.System = v1.VIP{Pool: []string{"192.0.2.16/28"}}, "r.test/mirror"
		}},
		{stack: "kube-vip", variant: "every-key", change: func(in *render.Input) {
			in.Config.VIP = v1.VIP{Address: "2001:db8::9", Pool: []string{"2001:db8::10", "192.0.2.20-192.0.2.29"}, Interface: "eth1", Image: "r.test/vip:2"}
			in.Config.SELinux, in.Node.Bound = new(true), true
		}},
		{stack: "metrics-server"},
		{stack: "local-storage"},
		{stack: "nfs", values: "{server: nas.test, path: /export, mountOptions: [vers=4.1]}"},
		{stack: "ingress"},
		{stack: "control-plane-metrics"},
	} {
		name := strings.TrimSuffix(c.stack+"-"+c.variant, "-")
		t.Run(name, func(t *testing.T) {
			values, err := manifest.Values("values", []byte(c.values))
			must(t, err)
			in := rendertest.Server(t, "/")
			in.Stacks, in.Config.CNI, in.Config.Enable = stock(), "cilium", []string{"nfs", "ingress", "control-plane-metrics"}
			in.Config.Stacks = map[string]v1.Stack{c.stack: {Values: values}}
			in.Payload = func(name string) ([]byte, error) {
				return fmt.Appendf(nil, "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}", name), nil
			}
			if c.change != nil {
				c.change(&in)
			}
			got, golden := stackText(t, in, c.stack), "testdata/"+name+".golden"
			if *update {
				must(t, os.WriteFile(golden, []byte(got), 0o644))
			}
			want, err := os.ReadFile(golden)
			must(t, err)
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("%s has changed; if that is meant, run this test with -update:\n%s", golden, diff)
			}
		})
	}
}

// stackText returns the part of a server's plan that comes from one stack: its objects, its static pod and that pod's kubeconfig.
func stackText(t *testing.T, in render.Input, name string) string {
	t.Helper()
	plan, err := in.Plan()
	must(t, err)
	must(t, plan.Stack(name).Err)
	items, err := plan.Items()
	must(t, err)
	var text strings.Builder
	for _, item := range items {
		if item.Kind == "stack" && strings.HasPrefix(item.Name, name+"/") || item.Kind == "static-pod" && item.Name == name ||
			item.Kind == "kubeconfig" && item.Name == in.Layout.Kubeconfig(name) {
			fmt.Fprint(&text, item)
		}
	}
	for _, pod := range plan.StaticPods {
		if pod.Pod.Name == name {
			fmt.Fprintln(&text, "restarts on a change of", pod.Inputs)
		}
	}
	return text.String()
}
