// Package nodeshell owns the privileged pods through which the dashboard gives a root shell on a node. It creates such a pod, holds
// the program that the pod runs, and removes a pod that no server uses any more.
package nodeshell

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/util/podutils"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	label          = "keelson.dev/node-shell"
	userAnnotation = "keelson.dev/user"
	// heldAnnotation is a heartbeat: it changes every holdEvery for as long as a server uses the shell.
	heldAnnotation = "keelson.dev/held"
	holdEvery      = 5 * time.Second
	startTimeout   = time.Minute
)

// Shell is a node shell that a user asks for.
type Shell struct {
	Node, User string
	// BinDir is where every node has its programs.
	BinDir string
	// Until is when the kubelet ends the shell's pod, even if every server is down.
	Until time.Time
}

func (s Shell) pod() *corev1.Pod {
	spec := addon.Builtin(s.BinDir, corev1.Container{Name: component.NodeShell, Args: []string{waitVerb}})
	spec.SecurityContext, spec.Containers[0].SecurityContext = nil, &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))}
	spec.NodeName, spec.HostPID, spec.HostNetwork, spec.HostIPC = s.Node, true, true, true
	spec.RestartPolicy, spec.PriorityClassName = corev1.RestartPolicyNever, "system-node-critical"
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	spec.AutomountServiceAccountToken, spec.EnableServiceLinks = new(false), new(false)
	spec.TerminationGracePeriodSeconds, spec.ActiveDeadlineSeconds = new(int64(1)), new(max(int64(time.Until(s.Until).Seconds()), 1))
	return &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		// Put the node in the name, because the API's audit log records a pod's name but not its spec.
		GenerateName: fmt.Sprintf("%s-%s-", component.NodeShell, strings.ReplaceAll(s.Node, ".", "-")), Namespace: metav1.NamespaceSystem,
		Labels: map[string]string{label: "true"}, Annotations: map[string]string{userAnnotation: s.User},
	}}
}

// With starts the shell's pod, calls use with the pod and the command that runs the shell in it, and then deletes the pod. The shell
// is not the pod's own command, because its output would then be in the pod's log for any viewer to read.
func (s Shell) With(ctx context.Context, api kubernetes.Interface, use func(pod *corev1.Pod, command []string) error) (err error) {
	pods := api.CoreV1().Pods(metav1.NamespaceSystem)
	pod, err := pods.Create(ctx, s.pod(), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), holdEvery)
		defer cancel()
		err = errors.Join(err, remove(ctx, api, pod))
	}()
	var holding sync.WaitGroup
	defer holding.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	holding.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, heldAnnotation, time.Now().UTC().Format(time.RFC3339))
			_, _ = pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}) // Reap tolerates a few failures
		}, holdEvery)
	})
	if err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, startTimeout, false, func(ctx context.Context) (bool, error) {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil && now.Status.Phase == corev1.PodFailed {
			err = fmt.Errorf("it has failed: %s", now.Status.Message)
		}
		return err == nil && podutils.IsPodReady(now), err
	}); err != nil {
		return fmt.Errorf("the pod %s did not start; see whether %s is Ready, and the events in kube-system: %w", pod.Name, s.Node, err)
	}
	return use(pod, []string{pod.Spec.Containers[0].Command[0], enterVerb})
}
