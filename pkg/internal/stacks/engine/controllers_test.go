package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func TestOnlyTheControllersOfTheClustersStacksRun(t *testing.T) {
	fails := func(name, why string) stack.ControllerFunc {
		return func(stack.ControllerEnv) stack.Controller {
			return stack.Controller{Name: name, Sync: func(context.Context) error { return errors.New(why) }}
		}
	}
	succeeds := func(stack.ControllerEnv) stack.Controller {
		return stack.Controller{Name: "shared", Every: time.Second, Sync: func(context.Context) error { return nil }}
	}
	panics := func(stack.ControllerEnv) stack.Controller {
		return stack.Controller{Name: "panicking", Sync: func(context.Context) error { panic("oops") }}
	}
	in := rendertest.Server(t, "/")
	in.Config.Disable = []string{"disabled"}
	in.Stacks = stack.Replace([]stack.Definition{
		{Name: "on", Controllers: []stack.ControllerFunc{fails("shared", "no"), succeeds, panics}},
		{Name: "empty", Controllers: []stack.ControllerFunc{func(stack.ControllerEnv) stack.Controller { return stack.Controller{} }}},
		{Name: "disabled", Controllers: []stack.ControllerFunc{fails("disabled", "it ran")}},
		{Name: "opt-in", OptIn: true, Controllers: []stack.ControllerFunc{fails("opt-in", "it ran")}},
		{Name: "replaced", Replaceable: true, Controllers: []stack.ControllerFunc{fails("replaced", "it ran")}},
		{Name: "replaced"},
	})
	synctest.Test(t, func(t *testing.T) {
		var (
			mu      sync.Mutex
			running sync.WaitGroup
		)
		got := map[string]string{}
		ctx, stop := context.WithCancel(t.Context())
		running.Go(func() {
			Controllers{API: fake.NewSimpleClientset(), Input: in, Builds: func(context.Context) string { return "" }, Report: func(name string, err error) {
				mu.Lock()
				defer mu.Unlock()
				got[name] = fmt.Sprint(err)
			}}.Run(ctx)
		})
		time.Sleep(1500 * time.Millisecond)
		synctest.Wait()
		want := map[string]string{
			"built-in pods": "<nil>", "shared": "no",
			"panicking": "the controller has a bug: oops", "stack empty": "the controller has a bug: Sync is nil",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		stop()
		running.Wait()
	})
}

func TestAnUpgradeReplacesOnlyThePodsThatRunThePayload(t *testing.T) {
	deployment := func(name, image string) *appsv1.Deployment {
		d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}}
		d.Spec.Template.Spec.Containers = []corev1.Container{{Image: image}}
		return d
	}
	api := fake.NewSimpleClientset(deployment("builtin", stack.StubImage), deployment("other", "example.com/other"))
	for _, step := range []struct{ builds, want string }{{"first", ""}, {"first", ""}, {"second", "second"}} {
		must(t, roll(t.Context(), api, step.builds))
		for name, want := range map[string]string{"builtin": step.want, "other": ""} {
			live, err := api.AppsV1().Deployments(metav1.NamespaceSystem).Get(t.Context(), name, metav1.GetOptions{})
			must(t, err)
			if got := live.Spec.Template.Annotations[buildsAnnotation]; got != want {
				t.Errorf("with the build %s, the pods of %s have %q, want %q", step.builds, name, got, want)
			}
		}
	}
}
