package addon

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/stack"
)

// Rescue returns a controller that deletes a stack's pods on nodes that have gone silent, so that new pods start elsewhere.
// Kubernetes would wait five minutes, or for ever if most nodes are silent, as they are after a restore.
func Rescue(api kubernetes.Interface, podLabels map[string]string) stack.Controller {
	selector := labels.Set(podLabels).String()
	return stack.Controller{Name: "built-in pods", Every: 10 * time.Second, Sync: func(ctx context.Context) error {
		pods := api.CoreV1().Pods(metav1.NamespaceSystem)
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			// A user's own deployment may have the same labels.
			if isReady(pod) || !isBuiltin(pod.Spec) || pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" {
				continue
			}
			node, err := api.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
			if err == nil && isSilent(node) {
				err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
			}
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		return nil
	}}
}

func isReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func isSilent(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}
