package coredns

import (
	"context"
	"slices"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"keelson.dev/keelson/pkg/internal/model/stack"
)

// spreadAnnotation records that the number of replicas has been raised once. From then on the number is the user's.
const spreadAnnotation = "keelson.dev/spread"

// Spread is a controller that gives the cluster a second DNS pod once it has a second node, so that names still resolve
// when a node is lost.
func Spread(env stack.ControllerEnv) stack.Controller {
	api := env.Clientset
	return stack.Controller{
		Name: "built-in pods",
		Watches: []stack.Watch{
			{Client: api.CoreV1().RESTClient(), Resource: "nodes", Example: new(corev1.Node)},
			{Client: api.AppsV1().RESTClient(), Resource: "deployments", Example: new(appsv1.Deployment), Fields: "metadata.namespace=kube-system,metadata.name=" + Name},
		},
		Sync: func(ctx context.Context) error {
			return retry.RetryOnConflict(retry.DefaultRetry, func() error { return spread(ctx, api) })
		},
	}
}

func spread(ctx context.Context, api kubernetes.Interface) error {
	deployments := api.AppsV1().Deployments(metav1.NamespaceSystem)
	live, err := deployments.Get(ctx, Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil // the engine has not applied the stack yet
	} else if err != nil || metav1.HasAnnotation(live.ObjectMeta, spreadAnnotation) {
		return err
	}
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	// While the new node cannot take the pod, the second pod would land beside the first.
	if len(slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return refuses(node, live.Spec.Template.Spec.Tolerations) })) < 2 {
		return nil
	}
	metav1.SetMetaDataAnnotation(&live.ObjectMeta, spreadAnnotation, "true")
	if live.Spec.Replicas != nil && *live.Spec.Replicas == 1 {
		live.Spec.Replicas = new(int32(2))
	}
	_, err = deployments.Update(ctx, live, metav1.UpdateOptions{})
	return err
}

func refuses(node corev1.Node, tolerations []corev1.Toleration) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, false) })
	})
}
