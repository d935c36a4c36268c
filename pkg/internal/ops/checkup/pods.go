package checkup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/podstate"
)

const (
	// settleTime is how long a new object may have a warning, or lack something, before that counts.
	settleTime = 30 * time.Second
	// startTime is how long a pod may be not ready for no known reason.
	startTime = 2 * time.Minute
	// stuckTime is how long a deleted pod may outlast its grace period.
	stuckTime = 5 * time.Minute
)

// trouble is what is wrong with one pod. The zero value is a pod that works.
type trouble struct {
	// cause is set if the trouble follows from another finding. Otherwise code is.
	cause *Finding
	code  health.Code
	// why continues a sentence about the pod's workload.
	why, detail, fix string
}

func (j *judge) troubleOf(pod *corev1.Pod) trouble {
	if cause := j.ofNode[pod.Spec.NodeName]; cause != nil {
		return trouble{cause: cause}
	} else if pod.Status.Phase == corev1.PodFailed {
		return trouble{code: health.CodePodFailed, why: "has failed", detail: pod.Status.Message, fix: "read its log, and delete it"}
	} else if t := j.containerTrouble(pod); t.code != "" || t.cause != nil || podstate.Ready(pod) {
		return t
	} else if pod.Spec.NodeName == "" {
		return j.schedulingTrouble(pod)
	}
	waited := j.now.Sub(cmp.Or(podstate.Condition(pod, corev1.PodReady).LastTransitionTime.Time, pod.CreationTimestamp.Time))
	if waited < settleTime {
		return trouble{code: health.CodePodsStarting}
	} else if pod.Status.Phase == corev1.PodPending {
		if said := j.warning(pod, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"); said != "" {
			return trouble{code: health.CodePodCannotStart, why: "cannot start", detail: said, fix: "provide what it lacks, or correct its spec"}
		}
	}
	if waited < startTime {
		return trouble{code: health.CodePodsStarting}
	}
	return trouble{
		code: health.CodePodNotReady, why: "does not become ready", fix: "see " + logsOf(pod, ""),
		detail: cmp.Or(j.warning(pod), podstate.Condition(pod, corev1.PodReady).Message),
	}
}

func logsOf(pod *corev1.Pod, flags string) string {
	return fmt.Sprintf("`kubectl logs -n %s %s%s`", pod.Namespace, pod.Name, flags)
}

func (j *judge) containerTrouble(pod *corev1.Pod) trouble {
	for _, c := range podstate.Containers(pod) {
		switch waiting := cmp.Or(c.State.Waiting, new(corev1.ContainerStateWaiting)); waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable":
			// A server names a stack's missing image with better advice.
			if i := slices.IndexFunc(j.found, func(f *Finding) bool { return f.Code == health.CodeStackImage && strings.Contains(f.Message, c.Image) }); i >= 0 {
				return trouble{cause: j.found[i]}
			}
			return trouble{
				code: health.CodeImageMissing, why: "cannot get the image " + c.Image, detail: waiting.Message,
				fix: fmt.Sprintf("run `keelson image check %s --node %s`; offline, use `keelson image import`", c.Image, pod.Spec.NodeName),
			}
		case "CreateContainerConfigError", "CreateContainerError":
			return trouble{code: health.CodePodCannotStart, why: "cannot start", detail: waiting.Message, fix: "provide what it lacks, or correct its spec"}
		}
	}
	switch name, exit := podstate.Crashing(pod, j.now); {
	case exit == nil:
		return trouble{}
	case exit.Reason == "OOMKilled":
		return trouble{code: health.CodeOutOfMemory, why: "keeps running out of memory", detail: "The container " + name + " was killed.", fix: "raise that container's memory limit"}
	default:
		return trouble{
			code: health.CodeCrashLoop, why: "keeps crashing", fix: "see " + logsOf(pod, " -c "+name+" --previous"),
			detail: fmt.Sprintf("The container %s last ended with code %d. %s", name, exit.ExitCode, exit.Message),
		}
	}
}

func (j *judge) schedulingTrouble(pod *corev1.Pod) trouble {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			if cause := j.ofClaim[Object{claimKind, pod.Namespace, claim.ClaimName}]; cause != nil {
				return trouble{cause: cause}
			}
		}
	}
	scheduled := podstate.Condition(pod, corev1.PodScheduled)
	if scheduled.Reason == corev1.PodReasonUnschedulable {
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		if cause, _ := j.blockedBy(func(node *corev1.Node) bool { fits, _ := required.Match(node); return fits }); cause != nil {
			return trouble{cause: cause}
		} else if j.now.Sub(pod.CreationTimestamp.Time) >= settleTime/3 {
			return trouble{code: health.CodeUnschedulable, why: "fits on no node", detail: scheduled.Message, fix: "lower what it asks for, or add a node that fits"}
		}
	}
	switch {
	case scheduled.Reason == corev1.PodReasonSchedulingGated || j.now.Sub(pod.CreationTimestamp.Time) < startTime:
		return trouble{code: health.CodePodsStarting}
	case j.ofComponent[component.Scheduler] != nil:
		return trouble{cause: j.ofComponent[component.Scheduler]}
	}
	return trouble{code: health.CodeUnschedulable, why: "is given no node", detail: "Its scheduler is " + pod.Spec.SchedulerName + ".", fix: "see that this scheduler runs"}
}
