package storage

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	// helperProgram is in the payload directory. It takes one of the two verbs, and a directory.
	helperProgram        = "volume-helper"
	makeVerb, deleteVerb = "make", "delete"

	helperLabel = "keelson.dev/volume-helper"
	// maxHelpers is the limit for each node, so that a node that is down does not hold up the others.
	maxHelpers = 4
)

// job is one pod's work on a volume's directory, and what follows when it has succeeded.
type job struct {
	verb, dir string
	volume    *corev1.PersistentVolume
	subject   corev1.ObjectReference
	then      func() error
}

func (j job) node() string { return j.volume.Annotations[nodeAnnotation] }

// name is the pod's name. It covers all of the pod's inputs, so that another job's success never counts for this job.
func (j job) name() string {
	return fmt.Sprintf("volume-%s-%.8x", j.verb, sha256.Sum256(fmt.Appendln(nil, j.node(), j.dir, j.volume.Spec.NFS)))
}

func (c *provisioner) helper(j job) *corev1.Pod {
	pod := addon.Builtin(c.cluster.PayloadDir, corev1.Container{
		Name: helperProgram, Args: []string{j.verb, path.Join("/volumes", path.Base(j.dir))}, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	})
	pod.NodeName, pod.RestartPolicy, pod.PriorityClassName = j.node(), corev1.RestartPolicyOnFailure, "system-node-critical"
	pod.HostNetwork, pod.AutomountServiceAccountToken = true, new(false) // it needs no network, nor to wait for one
	pod.SecurityContext.RunAsNonRoot, pod.SecurityContext.RunAsUser, pod.SecurityContext.RunAsGroup = nil, new(int64(0)), new(int64(0))
	pod.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t"} // unconfined, because it deletes other pods' files
	pod.Containers[0].SecurityContext.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE", "FOWNER"}
	var parent corev1.VolumeSource
	switch dir := path.Dir(j.dir); {
	case j.volume.Spec.NFS != nil:
		parent.NFS = &corev1.NFSVolumeSource{Server: j.volume.Spec.NFS.Server, Path: dir}
	case dir == c.cluster.Paths.VolumesDir, j.verb == deleteVerb:
		parent = addon.OnHost(dir, corev1.HostPathDirectory)
	default:
		parent = addon.OnHost(dir, corev1.HostPathDirectoryOrCreate)
	}
	if addon.Mount(&pod, corev1.VolumeMount{Name: "volumes", MountPath: "/volumes"}, parent); j.node() != "" {
		pod.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: j.name(), Labels: map[string]string{helperLabel: j.volume.Name}}, Spec: pod}
}

// owns tells this provisioner's helper pods from those of the other provisioner.
func (c *provisioner) owns(pod *corev1.Pod) bool {
	onNFS := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.NFS != nil })
	return onNFS == (c.name == nfsProvisioner)
}

// run takes each job one step further, and deletes the helper pods that have no job.
func (c *provisioner) run(ctx context.Context, jobs []job) error {
	pods := c.api.CoreV1().Pods(metav1.NamespaceSystem)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: helperLabel})
	if err != nil {
		return err
	}
	var errs []error
	started, busy := map[string]bool{}, map[string]int{}
	for _, pod := range list.Items {
		started[pod.Name] = true
		switch i := slices.IndexFunc(jobs, func(j job) bool { return j.name() == pod.Name }); {
		case pod.DeletionTimestamp != nil, !c.owns(&pod):
		case i < 0, pod.Status.Phase == corev1.PodFailed:
			errs = append(errs, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
		case pod.Status.Phase == corev1.PodSucceeded:
			if err = jobs[i].then(); err == nil {
				c.log.Info(fmt.Sprintf("volume %s: did %s %s", jobs[i].volume.Name, jobs[i].verb, jobs[i].dir))
			}
			errs = append(errs, err)
		case lastFailure(&pod) != "":
			errs = append(errs, c.warn(ctx, jobs[i].subject, "the pod "+pod.Name+" in kube-system has failed, and tries again: "+lastFailure(&pod)))
		default:
			busy[jobs[i].node()]++
		}
	}
	for _, j := range jobs {
		if !started[j.name()] && busy[j.node()] < maxHelpers {
			busy[j.node()]++
			_, err = pods.Create(ctx, c.helper(j), metav1.CreateOptions{})
			errs = append(errs, err)
		}
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) })...)
}

func lastFailure(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if ended := container.LastTerminationState.Terminated; ended != nil {
			return ended.Message
		}
	}
	return ""
}

// warn adds a warning Event to an object, unless the object has the same Event already.
func (c *provisioner) warn(ctx context.Context, subject corev1.ObjectReference, message string) error {
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%.8x", subject.UID, sha256.Sum256([]byte(message))), Namespace: subject.Namespace},
		InvolvedObject: subject, Type: corev1.EventTypeWarning, Reason: "ProvisioningFailed", Message: message,
		Source: corev1.EventSource{Component: actor}, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if subject.Namespace == "" {
		event.Namespace, event.Reason = metav1.NamespaceDefault, "VolumeFailedDelete"
	}
	_, err := c.api.CoreV1().Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}
