package nodeshell

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/platform/controller"
)

const abandonedAfter = 5 * holdEvery

// Reap returns the loop that deletes shell pods whose heartbeat has stopped. It measures the time with its own clock, which need not
// agree with other servers' clocks.
func Reap(api kubernetes.Interface) controller.Loop {
	type sighting struct {
		held  string
		since time.Time
	}
	var seen map[types.UID]sighting
	return controller.Loop{Name: "shells", Every: 2 * holdEvery, Sync: func(ctx context.Context) error {
		before := seen
		seen = map[types.UID]sighting{} // start over if the API is down: no server can send a heartbeat then
		list, err := api.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: label})
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			last, known := before[pod.UID]
			if held := pod.Annotations[heldAnnotation]; !known || held != last.held {
				last = sighting{held, time.Now()}
			}
			if seen[pod.UID] = last; time.Since(last.since) > abandonedAfter && pod.DeletionTimestamp == nil {
				err = errors.Join(err, remove(ctx, api, &pod))
			}
		}
		return err
	}}
}

func remove(ctx context.Context, api kubernetes.Interface, pod *corev1.Pod) error {
	if err := api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
