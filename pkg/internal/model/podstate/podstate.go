// Package podstate says what a pod's status means. It does no I/O.
package podstate

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Condition returns a pod's condition of one type, or an empty one.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// Ready reports whether a pod is ready.
func Ready(pod *corev1.Pod) bool {
	return Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Ended reports whether a pod's containers will never run again.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Containers returns the statuses of a pod's init containers and then its containers.
func Containers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// Crashing returns the container that keeps exiting, and its last exit. The exit is nil if there is no such container. The answer
// stays the same while the container runs between two crashes.
func Crashing(pod *corev1.Pod, now time.Time) (container string, exit *corev1.ContainerStateTerminated) {
	const shortest, longest = time.Minute, 10 * time.Minute
	for i, c := range Containers(pod) {
		last, exits := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated), c.RestartCount
		if c.State.Running == nil {
			exits++
		}
		// The runtime gives the reason Unknown after a power cut.
		if last == nil || exits < 2 || last.Reason == "Unknown" || Ended(pod) {
			continue
		}
		ran := last.FinishedAt.Sub(last.StartedAt.Time)
		if last.StartedAt.Unix() <= 0 { // its program could not be started
			ran = 0
		}
		mayFinish := i < len(pod.Status.InitContainerStatuses) || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
		switch {
		case c.State.Terminated != nil && last.ExitCode == 0 && mayFinish:
		case c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff":
			return c.Name, last
		case c.State.Waiting != nil, ran > longest:
		case c.State.Running == nil || now.Sub(c.State.Running.StartedAt.Time) < max(2*ran, shortest):
			return c.Name, last
		}
	}
	return "", nil
}
