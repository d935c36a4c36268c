package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/podstate"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// longestWatch bounds how long a trial waits for probes to show a failure.
const longestWatch = time.Minute

// Workloads are the pods that were ready on a node before its build changed.
type Workloads struct {
	Pods []types.UID `json:"pods"`
	// Watch is how long their probes take to show that one has failed.
	Watch time.Duration `json:"watch"`
}

// PodsOn lists a node's pods.
func PodsOn(ctx context.Context, api kubernetes.Interface, node string) ([]corev1.Pod, error) {
	list, err := api.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// WorkloadsOf picks the pods that a new build must keep ready. It leaves out those that may end or were crashing anyway, and the
// node's own, which the trial checks directly.
func WorkloadsOf(pods []corev1.Pod, now time.Time) (w Workloads) {
	for _, pod := range pods {
		_, crash := podstate.Crashing(&pod, now)
		if !podstate.Ready(&pod) || crash != nil || pod.DeletionTimestamp != nil || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways ||
			pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || pod.Spec.Containers[0].Image == stack.StubImage {
			continue
		}
		w.Pods = append(w.Pods, pod.UID)
		for _, c := range pod.Spec.Containers {
			if probe := cmp.Or(c.ReadinessProbe, c.LivenessProbe); probe != nil {
				seconds := time.Duration(max(probe.PeriodSeconds, probe.TimeoutSeconds)) * time.Duration(probe.FailureThreshold)
				w.Watch = max(w.Watch, min(seconds*time.Second+SteadyFor, longestWatch))
			}
		}
	}
	return w
}

// Missing names the first of those pods that is not ready now, or returns "". A pod that has been deleted is not missed.
func (w Workloads) Missing(pods []corev1.Pod, now time.Time) string {
	for _, pod := range pods {
		if _, crash := podstate.Crashing(&pod, now); slices.Contains(w.Pods, pod.UID) && pod.DeletionTimestamp == nil && (crash != nil || !podstate.Ready(&pod)) {
			return pod.Namespace + "/" + pod.Name
		}
	}
	return ""
}

// Await returns once the pods have been watched for long enough since a moment, and all are ready. await repeats a check until it passes.
func (w Workloads) Await(ctx context.Context, since time.Time, list func(context.Context) ([]corev1.Pod, error),
	await func(ctx context.Context, what string, check func(context.Context) error) error,
) error {
	for missing := ""; len(w.Pods) > 0; {
		what, was := "the pods to stay ready", missing
		if missing != "" {
			what = "the pod " + missing + ", which was ready before, to be ready again"
		}
		// The wait ends whenever it is for something else, so that its name, which becomes the reason for a rollback, is current.
		if err := await(ctx, what, func(ctx context.Context) error {
			pods, err := list(ctx)
			if err != nil {
				return err
			} else if missing = w.Missing(pods, time.Now()); missing != was || missing == "" && time.Since(since) >= w.Watch {
				return nil
			} else if retry.Pause(ctx, time.Second); missing == "" {
				return fmt.Errorf("their probes take %s to show a failure", w.Watch)
			}
			return errors.New("see its events and its log")
		}); err != nil || missing == "" && was == "" {
			return err
		}
	}
	return nil
}
