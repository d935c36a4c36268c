package addon

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// buildsAnnotation says which builds the nodes had when a Deployment's pods were last replaced.
const buildsAnnotation = "keelson.dev/builds"

// Tend looks after the Deployments whose pods run the nodes' own programs. builds names those that the nodes run, or
// is empty while they differ.
func Tend(api kubernetes.Interface, builds func(context.Context) string) controller.Loop {
	var rolled string
	return controller.Loop{Name: "built-in pods", Every: 10 * time.Second, Sync: func(ctx context.Context) error {
		if now := builds(ctx); now != "" && now != rolled {
			if err := roll(ctx, api, now); err != nil {
				return err
			}
			rolled = now
		}
		return rescue(ctx, api)
	}}
}

func isBuiltin(pod corev1.PodSpec) bool { return pod.Containers[0].Image == render.StubImage() }

// HasEmptyDirData reports whether evicting a pod could lose data. Keelson's own pods keep none.
func HasEmptyDirData(pod corev1.PodSpec) bool {
	return !isBuiltin(pod) && slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

// roll replaces the pods after an upgrade. They mount a path that stays the same, and would go on with the old program.
func roll(ctx context.Context, api kubernetes.Interface, builds string) error {
	deployments := api.AppsV1().Deployments(metav1.NamespaceSystem)
	list, err := deployments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, live := range list.Items {
		was := live.Annotations[buildsAnnotation]
		if !isBuiltin(live.Spec.Template.Spec) || was == builds {
			continue
		}
		if metav1.SetMetaDataAnnotation(&live.ObjectMeta, buildsAnnotation, builds); was != "" {
			metav1.SetMetaDataAnnotation(&live.Spec.Template.ObjectMeta, buildsAnnotation, builds)
		}
		if _, err := deployments.Update(ctx, &live, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// rescue deletes the pods on nodes that have gone silent, so that others start. Kubernetes would wait for five
// minutes, and for ever if most nodes are silent, as after a restore.
func rescue(ctx context.Context, api kubernetes.Interface) error {
	pods := api.CoreV1().Pods(metav1.NamespaceSystem)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: "k8s-app in (kube-dns, metrics-server)"})
	if err != nil {
		return err
	}
	for _, pod := range list.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
		if ready || !isBuiltin(pod.Spec) || pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" {
			continue
		}
		node, err := api.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if err == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
		}) {
			err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
