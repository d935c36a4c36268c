package addon

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestRescueDeletesOnlyTheStacksPodsOnSilentNodes(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*corev1.Pod, *corev1.Node)
		deleted bool
	}{
		"on a silent node":         {func(*corev1.Pod, *corev1.Node) {}, true},
		"on a node that reports":   {func(_ *corev1.Pod, n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse }, false},
		"on a node that is gone":   {func(_ *corev1.Pod, n *corev1.Node) { n.Name = "other" }, false},
		"with the user's image":    {func(p *corev1.Pod, _ *corev1.Node) { p.Spec.Containers[0].Image = "example.com/dns" }, false},
		"with another stack's app": {func(p *corev1.Pod, _ *corev1.Node) { p.Labels["app"] = "other" }, false},
		"still ready": {func(p *corev1.Pod, _ *corev1.Node) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}, false},
	} {
		pod := &corev1.Pod{ObjectMeta: Addon{Labels: map[string]string{"app": "dns"}}.Meta("dns"), Spec: Builtin("/bin", corev1.Container{Name: "dns"})}
		pod.Spec.NodeName = "one"
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "one"}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		c.change(pod, node)
		api := fake.NewClientset(pod, node)
		if err := Rescue(api, map[string]string{"app": "dns"}).Sync(t.Context()); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _, err := api.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{}); (err != nil) != c.deleted {
			t.Errorf("%s: looking for the pod gives %v", name, err)
		}
	}
}
