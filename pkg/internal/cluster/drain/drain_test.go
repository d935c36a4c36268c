package drain

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// newAPI has one pod of each sort. evict decides what an eviction does.
func newAPI(evict func(api *fake.Clientset, name string) error) *fake.Clientset {
	pod := func(name, owner string, phase corev1.PodPhase, volumes ...corev1.Volume) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: name}}
		pod.Spec.NodeName, pod.Spec.Volumes, pod.Status.Phase = "node", volumes, phase
		if owner != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: owner, Name: "owner", Controller: new(true)}}
		}
		return pod
	}
	scratch := corev1.Volume{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	api := fake.NewSimpleClientset(
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "owner"}},
		pod("bare", "", corev1.PodRunning), pod("daemon", "DaemonSet", corev1.PodRunning), pod("web", "ReplicaSet", corev1.PodRunning),
		pod("cache", "ReplicaSet", corev1.PodRunning, scratch), pod("job", "Job", corev1.PodSucceeded, scratch))
	api.Resources = []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "pods/eviction", Kind: "Eviction", Group: "policy", Version: "v1"}}}}
	api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, evict(api, action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name)
	})
	return api
}

func TestWhichPodsLeave(t *testing.T) {
	pods := corev1.SchemeGroupVersion.WithResource("pods")
	ends := func(api *fake.Clientset, name string) error { return api.Tracker().Delete(pods, "app", name) }
	budgetHoldsWeb := func(api *fake.Clientset, name string) error {
		if name == "web" {
			return apierrors.NewTooManyRequests("the disruption budget allows no eviction", 0)
		}
		return ends(api, name)
	}
	neverEnds := func(api *fake.Clientset, name string) error {
		pod, err := api.Tracker().Get(pods, "app", name)
		if err != nil {
			return err
		}
		pod.(*corev1.Pod).DeletionTimestamp = new(metav1.Now())
		return api.Tracker().Update(pods, pod, "app")
	}
	const all = "bare cache daemon job web"
	for _, test := range []struct {
		name          string
		drain         Drain
		evict         func(*fake.Clientset, string) error
		left, failure string
	}{
		{"a bare pod stops the drain", Drain{}, ends, all, "app/bare"},
		{"a bare pod is evicted", Drain{Unmanaged: Evict}, ends, "daemon", ""},
		{"a bare pod is left", Drain{Unmanaged: Leave}, ends, "bare daemon", ""},
		{"local data stops the drain", Drain{Unmanaged: Evict, HasLocalData: func(s corev1.PodSpec) bool { return len(s.Volumes) > 0 }}, ends, all, "override): app/cache\n"},
		{"a budget holds a pod", Drain{Unmanaged: Evict}, budgetHoldsWeb, "daemon web", `"web"`},
		{"pods do not end", Drain{Unmanaged: Evict}, neverEnds, all, "to terminate"},
		{"no kubelet ends the pods", Drain{Unmanaged: Evict, KubeletDown: true}, neverEnds, all, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			api, d := newAPI(test.evict), test.drain
			d.API, d.Node, d.Timeout = api, "node", time.Minute
			if err := d.Run(t.Context()); (err == nil) != (test.failure == "") || !strings.Contains(fmt.Sprintln(err), test.failure) {
				t.Errorf("%s: got %v", test.name, err)
			}
			list, err := api.CoreV1().Pods("app").List(t.Context(), metav1.ListOptions{})
			if err != nil {
				t.Fatal(err)
			}
			var left []string
			for _, pod := range list.Items {
				left = append(left, pod.Name)
			}
			if slices.Sort(left); strings.Join(left, " ") != test.left {
				t.Errorf("%s: %v are left", test.name, left)
			}
		})
	}
}
