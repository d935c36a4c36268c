package render_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func TestAStackSeesTheCluster(t *testing.T) {
	var (
		context  stack.Context
		settings stack.Settings
	)
	in := rendertest.Server(t, "/")
	in.Config.Profile, in.Config.CNI, in.Config.VIP.Pool = "cis", "none", []string{"192.0.2.3-192.0.2.5"}
	in.Stacks = []stack.Definition{{
		Name:       "mine",
		Render:     func(c stack.Context) (map[string][]byte, error) { context = c; return nil, nil },
		Conditions: []stack.Condition{func(s stack.Settings) bool { settings = s; return true }},
	}}
	in.RenderStacks(nil)
	got := fmt.Sprintln(settings.Profile, settings.PodNetwork, context.Profile, context.PodNetwork, context.KubernetesVersion, context.BuildID, context.VIPPoolCIDRs, context.Server)
	const want = "cis none cis none v1.0.0 0123456789abcdef [192.0.2.3/32 192.0.2.4/31] " +
		"{one 192.0.2.5 eth0 /etc/kubernetes/pki/stack-mine.conf keelson:stack:mine false}\n"
	if got != want || context.StubImage != render.StubImage() {
		t.Errorf("got  %swant %sand the stub image %s", got, want, context.StubImage)
	}
}

func TestAStacksStaticPod(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: mine}, spec: {containers: [{name: a, image: b}], volumes: [{name: c, emptyDir: {}}]}}"
	for name, c := range map[string]struct {
		text   string
		change func(*render.Input)
		// want is what happens to the pod: it runs, is removed, or is kept as it was because of this error.
		want string
	}{
		"wanted":                 {pod, func(in *render.Input) { in.Config.SELinux = new(true) }, "runs"},
		"disabled":               {pod, func(in *render.Input) { in.Config.Disable = []string{"mine"} }, "removed"},
		"not enabled":            {pod, func(in *render.Input) { in.Stacks[0].OptIn = true }, "removed"},
		"over a user's file":     {pod, func(in *render.Input) { in.BlockedPods = []string{"mine"} }, "removed"},
		"dropped by a new build": {"", func(in *render.Input) { in.Stacks[0].StaticPod = "" }, "removed"},
		"missing":                {"", func(*render.Input) {}, "kept: pod.yaml must hold one Pod"},
		"misnamed":               {strings.Replace(pod, "mine", "kube-apiserver", 1), func(*render.Input) {}, "kept: pod.yaml: the static pod must be named mine"},
		"misspelt":               {strings.Replace(pod, "image", "imaeg", 1), func(*render.Input) {}, "kept: pod.yaml: strict decoding error"},
		"failing": {pod, func(in *render.Input) {
			in.Stacks[0].Render = func(stack.Context) (map[string][]byte, error) { return nil, errors.New("no") }
		}, "kept: no"},
	} {
		in := rendertest.Server(t, "/")
		in.Stacks = []stack.Definition{{Name: "mine", StaticPod: "pod.yaml", Render: func(stack.Context) (map[string][]byte, error) {
			return map[string][]byte{"pod.yaml": []byte(c.text)}, nil
		}}}
		c.change(&in)
		plan, err := in.Plan()
		must(t, err)
		files, rendered := render.StackPodFiles(in.Layout, "mine"), plan.Stack("mine")
		got := fmt.Sprint("kept: ", rendered.Err)
		if last := plan.StaticPods[len(plan.StaticPods)-1]; last.Path == files[0].Path {
			got = "runs"
			if last.Pod.Namespace != "kube-system" || last.Pod.Labels["component"] != "mine" || len(rendered.Objects) > 0 {
				t.Errorf("%s: the pod is %+v, beside %d objects", name, last.Pod.ObjectMeta, len(rendered.Objects))
			}
		}
		if slices.Contains(plan.Absent, files[0]) && slices.Contains(plan.Absent, files[1]) {
			got = strings.TrimPrefix(got, "kept: <nil>") + "removed"
		}
		credential := slices.ContainsFunc(plan.Kubeconfigs, func(k render.Kubeconfig) bool { return k.Path == files[1].Path })
		if !strings.HasPrefix(got, c.want) || credential == (c.want == "removed") || rendered.PodFailed != strings.HasPrefix(c.want, "kept") {
			t.Errorf("%s: got %q, want %q; the credential is planned: %t", name, got, c.want, credential)
		}
	}
}
