package coredns

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

const serverLabel = "node-role.kubernetes.io/control-plane"

func TestASecondServerBringsASecondPodOnce(t *testing.T) {
	server := map[string]string{serverLabel: ""}
	for name, c := range map[string]struct {
		labels      map[string]string
		taint       string
		annotations map[string]string
		has, want   int32
	}{
		"a second server":                      {labels: server, has: 1, want: 2},
		"an agent":                             {has: 1, want: 2},
		"an agent that is kept for other pods": {taint: "gpu", has: 1, want: 1},
		"a server that takes no workloads":     {labels: server, taint: serverLabel, has: 1, want: 2},
		"a server that is not ready":           {labels: server, taint: corev1.TaintNodeNotReady, has: 1, want: 1},
		"the user has scaled it up":            {labels: server, has: 3, want: 3},
		"the user has scaled it back":          {labels: server, annotations: map[string]string{spreadAnnotation: "true"}, has: 1, want: 1},
		"the user has scaled it to zero":       {labels: server, has: 0, want: 0},
	} {
		var taints []corev1.Taint
		if c.taint != "" {
			taints = []corev1.Taint{{Key: c.taint, Effect: corev1.TaintEffectNoSchedule}}
		}
		pod := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: serverLabel}}}}
		api := fake.NewClientset(
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "one", Labels: server}},
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "two", Labels: c.labels}, Spec: corev1.NodeSpec{Taints: taints}},
			&appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Name: Name, Namespace: metav1.NamespaceSystem, Annotations: c.annotations},
				Spec:       appsv1.DeploymentSpec{Replicas: &c.has, Template: pod},
			})
		if err := spread(t.Context(), api); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		live, err := api.AppsV1().Deployments(metav1.NamespaceSystem).Get(t.Context(), Name, metav1.GetOptions{})
		if err != nil || *live.Spec.Replicas != c.want {
			t.Errorf("%s: got %d replicas, want %d (%v)", name, *live.Spec.Replicas, c.want, err)
		}
	}
}
