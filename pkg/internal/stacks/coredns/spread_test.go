package coredns

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestASecondServerBringsASecondPodOnce(t *testing.T) {
	server := map[string]string{serverLabel: ""}
	for name, c := range map[string]struct {
		labels      map[string]string
		taint       string
		annotations map[string]string
		has, want   int32
	}{
		"a second server":                {labels: server, has: 1, want: 2},
		"an agent":                       {has: 1, want: 1},
		"a server that is not ready":     {labels: server, taint: corev1.TaintNodeNotReady, has: 1, want: 1},
		"the user has scaled it up":      {labels: server, has: 3, want: 3},
		"the user has scaled it back":    {labels: server, annotations: map[string]string{spreadAnnotation: "true"}, has: 1, want: 1},
		"the user has scaled it to zero": {labels: server, has: 0, want: 0},
	} {
		api := fake.NewClientset(
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "one", Labels: server}},
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "two", Labels: c.labels}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: c.taint}}}},
			&appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Name: Name, Namespace: metav1.NamespaceSystem, Annotations: c.annotations},
				Spec:       appsv1.DeploymentSpec{Replicas: &c.has},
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
