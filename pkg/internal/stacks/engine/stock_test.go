package engine

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/stacks/cilium"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
	"keelson.dev/keelson/pkg/internal/stacks/helmcharts"
	"keelson.dev/keelson/pkg/internal/stacks/ingress"
	"keelson.dev/keelson/pkg/internal/stacks/kubevip"
	"keelson.dev/keelson/pkg/internal/stacks/metricsserver"
	"keelson.dev/keelson/pkg/internal/stacks/metricstargets"
	"keelson.dev/keelson/pkg/internal/stacks/nodesettings"
	"keelson.dev/keelson/pkg/internal/stacks/source"
	"keelson.dev/keelson/pkg/internal/stacks/storage"
)

// stock repeats the stacks of cli.Stock, without their controllers. Importing package cli would link every component.
func stock() []stack.Definition {
	return []stack.Definition{
		{Name: coredns.Name, Render: coredns.Render},
		{Name: kubevip.Name, Render: kubevip.Render, Conditions: []stack.Condition{kubevip.Wanted}, StaticPod: kubevip.PodFile},
		{Name: cilium.Name, Render: cilium.Render, Conditions: []stack.Condition{cilium.Wanted}},
		{Name: metricsserver.Name, Render: metricsserver.Render},
		{Name: storage.Local, Render: storage.RenderLocal},
		{Name: storage.NFS, Render: storage.RenderNFS, OptIn: true},
		{Name: ingress.Name, Render: ingress.Render, OptIn: true},
		{Name: metricstargets.Name, Render: metricstargets.Render, OptIn: true},
		{Name: helmcharts.Name, Render: helmcharts.Render},
		{Name: nodesettings.Name, Render: nodesettings.Render},
	}
}

func TestValues(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Stacks, in.Config.CNI, in.Config.Enable = stock(), "cilium", []string{"nfs", "ingress"}
	for _, c := range [][3]string{
		{"coredns", "{forward: ['[2001:db8::1]:5353', 192.0.2.9]}", "forward . [2001:db8::1]:5353 192.0.2.9 {"},
		{"coredns", "{zones: {corp.test: {forward: [192.0.2.9]}}}", "corp.test:53 {"},
		{"coredns", "{corefile: 'own.test { log }'}", "own.test { log }"},
		{"coredns", "{forward: ['1.1.1.1 }']}", "error: the value forward has"},
		{"coredns", "{forward: ['fe80::1%a }']}", "error: the value forward has"},
		{"coredns", "{forward: [127.0.0.53]}", "is CoreDNS itself"},
		{"coredns", "{zones: {local: {forward: [192.0.2.9]}}}", "would hide the names of Services"},
		{"coredns", "{zones: {a.test: {hosts: {b.test: 192.0.2.9}}}}", "is not in the zone"},
		{"coredns", "{replicas: two}", "error: the value replicas cannot be this string"},
		{"cilium", "{config: {mtu: 1400, bpf-map-dynamic-size-ratio: 0.00001}}", `bpf-map-dynamic-size-ratio: "0.00001"`},
		{"cilium", "{config: {hubble: {enabled: true}}}", "error: config.hubble must be a single value"},
		{"coredns", "{directives: [log, 'rewrite name a.test b.test']}", "rewrite name a.test b.test\n        import {$COREDNS_CUSTOM}/*.override"},
		{"coredns", "{directives: ['template IN A {']}", "error: item 1 of the value directives"},
		{"coredns", "{pods: verified}", "- pods\n"},
		{"cilium", "{config: {enable-l2-announcements: true}}", "- leases\n  verbs:\n  - create\n  - get\n  - update\n  - list\n  - delete"},
		{"cilium", "{config: {enable-ipv4: false}}", "host: ::1"},
		{"cilium", "{image: 'a b'}", "error: the value image is not"},
		{"metrics-server", "{args: [--v=2]}", "- --v=2"},
		{"local-storage", "{path: /srv/volumes, reclaimPolicy: Retain}", "path: /srv/volumes"},
		{"local-storage", "{path: /srv/../etc}", "error: the value path must be"},
		{"nfs", "{path: /export}", "error: the value server must be"},
		{"nfs", "{server: nas.test, path: /export, mountOptions: [vers=4.1]}", "- vers=4.1"},
		{"ingress", "{loadBalancer: true}", "type: LoadBalancer"},
	} {
		values, err := manifest.Values("values", []byte(c[1]))
		if err != nil {
			t.Fatal(err)
		}
		got := "no such unit"
		for _, unit := range Units(in, []source.Source{{Name: source.Stacks + c[0], Content: source.Content{Stack: &v1.Stack{Values: values}}}}) {
			if text, _ := manifest.YAML(unit.Objects); unit.Name == c[0] {
				got = fmt.Sprintf("%serror: %v", text, unit.Err)
			}
		}
		if !strings.Contains(got, c[2]) {
			t.Errorf("%s %s: want %q in:\n%s", c[0], c[1], c[2], got)
		}
	}
}

func TestRequiredImages(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Stacks = stock()
	required := func() string {
		images, err := RequiredImages(t.Context(), in, Units(in, nil))
		return fmt.Sprint(images, err)
	}
	if got := required(); got != "[] <nil>" {
		t.Errorf("by default: %s", got)
	}
	in.Config = v1.Spec{CNI: "cilium", Enable: []string{"ingress"}, PauseImage: "pause", Registries: v1.Registries{System: "r.test/m"}}
	in.Config.VIP.Address, in.Node.Addresses = "192.0.2.9", nil // as on a host that is no node
	want := fmt.Sprintf("[{docker.io/library/pause:latest [pauseImage]} {r.test/m/cilium/cilium:%s [cilium]} {r.test/m/cilium/operator-generic:%[1]s [cilium]} "+
		"{r.test/m/kube-vip/kube-vip:%s [kube-vip]} {r.test/m/library/traefik:%s [ingress]}] <nil>", version.Cilium, version.KubeVIP, version.Traefik)
	if got := required(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestMissingImagesAreNamedByTheirStack(t *testing.T) {
	pod := func(node, kind, owner, reason string) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "ns", Labels: map[string]string{"pod-template-hash": "5f"}, OwnerReferences: []metav1.OwnerReference{{Kind: kind, Name: owner, Controller: new(true)}},
			},
			Spec:   corev1.PodSpec{NodeName: node},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Image: owner, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}},
		}
	}
	records := []Record{{Name: "stack", Objects: []Ref{{"apps", "DaemonSet", "ns", "proxy"}, {"apps", "Deployment", "ns", "web"}}}}
	got := fmt.Sprint(missingImages([]corev1.Pod{
		pod("b", "DaemonSet", "proxy", "ErrImagePull"), pod("a", "DaemonSet", "proxy", "ImagePullBackOff"), pod("c", "DaemonSet", "proxy", "ContainerCreating"),
		pod("a", "ReplicaSet", "web-5f", "ErrImagePull"), pod("a", "ReplicaSet", "other-5f", "ErrImagePull"),
	}, records))
	if want := "[{stack proxy [a b]} {stack web-5f [a]}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
