package coredns

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// spreadAnnotation says that the number of replicas has been raised once, and is the operator's from then on.
const spreadAnnotation = "keelson.dev/spread"

// Spread gives the cluster two DNS pods, if it has the one that it started with.
func Spread(ctx context.Context, api kubernetes.Interface) error {
	deployments := api.AppsV1().Deployments(metav1.NamespaceSystem)
	live, err := deployments.Get(ctx, Name, metav1.GetOptions{})
	if err != nil || metav1.HasAnnotation(live.ObjectMeta, spreadAnnotation) {
		return err
	}
	metav1.SetMetaDataAnnotation(&live.ObjectMeta, spreadAnnotation, "true")
	if live.Spec.Replicas != nil && *live.Spec.Replicas == 1 {
		live.Spec.Replicas = new(int32(2))
	}
	_, err = deployments.Update(ctx, live, metav1.UpdateOptions{})
	return err
}
