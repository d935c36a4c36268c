package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// drainedAnnotation is on a Node that `keelson stop --drain` has cordoned, and that its next start is to uncordon.
const drainedAnnotation = "keelson.dev/drained-for-stop"

// Drain moves a node's pods to other nodes before it stops. It has only the kubelet's rights, so it works on an agent.
type Drain struct {
	Layout layout.Layout
	// DeleteEmptyDirData lets it evict pods that have an emptyDir.
	DeleteEmptyDirData bool
	Log                *slog.Logger
}

// whyStays says why a pod is not evicted, and ends with the node instead. It is "" for one that goes.
func (d Drain) whyStays(pod corev1.Pod) (why string, worthSaying bool) {
	owner := metav1.GetControllerOf(&pod)
	switch {
	case pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0:
		// The kubelet marks such a pod as ended before it releases its volumes and its name. A StatefulSet waits for both.
		return "", false
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		return "it has ended", false
	case owner == nil:
		return "no controller would make it again", true
	case owner.Kind == "DaemonSet", owner.Kind == "Node":
		return "it belongs on this node", false
	case !d.DeleteEmptyDirData && addon.HasEmptyDirData(pod.Spec):
		return "it has an emptyDir, which only --delete-emptydir-data gives up", true
	}
	return "", false
}

// Run returns when the pods have left, as their disruption budgets allow.
func (d Drain) Run(ctx context.Context) error {
	name := nodestate.Installed(d.Layout).NodeName
	api, err := clientOf(d.Layout, component.Kubelet)
	if err != nil {
		return err
	}
	node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && !node.Spec.Unschedulable { // one that somebody else has cordoned stays so
		err = patchNode(ctx, api, name, `{"metadata":{"annotations":{%q:"true"}},"spec":{"unschedulable":true}}`)
	}
	if err != nil {
		return err
	}
	said := map[types.UID]bool{}
	say := func(pod corev1.Pod, text string) {
		if !said[pod.UID] {
			said[pod.UID] = true
			d.Log.Info(fmt.Sprintf("%s/%s %s", pod.Namespace, pod.Name, text))
		}
	}
	var waitsFor error
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		pods, err := podsOn(ctx, api, name)
		if err != nil {
			waitsFor = cmp.Or(waitsFor, err)
			return false, nil
		}
		waitsFor = nil
		for _, pod := range pods {
			if why, worthSaying := d.whyStays(pod); why != "" {
				if worthSaying {
					say(pod, "stays, and ends with the node: "+why)
				}
				continue
			}
			say(pod, "is being evicted")
			left := errors.New("it is still ending")
			if pod.DeletionTimestamp == nil {
				left = cmp.Or(api.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
					Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}).Do(ctx).Error(), left)
			}
			waitsFor = fmt.Errorf("%s/%s has not left: %w", pod.Namespace, pod.Name, left)
		}
		return waitsFor == nil, nil
	})
	return cmp.Or(waitsFor, err)
}

func patchNode(ctx context.Context, api kubernetes.Interface, name, format string) error {
	_, err := api.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, format, drainedAnnotation), metav1.PatchOptions{})
	return err
}

// Undrain lets a node take pods again that was drained in order to stop.
func Undrain(ctx context.Context, api kubernetes.Interface, node *corev1.Node) error {
	if !metav1.HasAnnotation(node.ObjectMeta, drainedAnnotation) {
		return nil
	}
	return patchNode(ctx, api, node.Name, `{"metadata":{"annotations":{%q:null}},"spec":{"unschedulable":null}}`)
}
