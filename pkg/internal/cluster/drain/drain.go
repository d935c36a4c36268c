// Package drain evicts a node's pods with kubectl's drain library, as their disruption budgets allow.
// It needs an administrator's rights. `keelson stop --drain` has only the kubelet's, so package teardown evicts by itself.
package drain

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	kubectl "k8s.io/kubectl/pkg/drain"

	"keelson.dev/keelson/pkg/internal/model/podstate"
)

// Policy says what a drain does with a pod that no controller would create again.
type Policy int

// The policies.
const (
	// Refuse fails the drain before any pod is evicted.
	Refuse Policy = iota
	Evict
	Leave
)

// Drain describes the eviction of one node's pods. Static pods and the pods of DaemonSets always stay.
type Drain struct {
	API  kubernetes.Interface
	Node string
	// Timeout is how long the pods may take to leave.
	Timeout time.Duration
	// RetryDelay is the pause after a disruption budget has refused an eviction. The default is 5 seconds.
	RetryDelay time.Duration
	// Unmanaged is the policy for pods without a controller.
	Unmanaged Policy
	// HasLocalData, if set, fails the drain if it is true of a pod that has not ended. Otherwise emptyDir data is given up.
	HasLocalData func(corev1.PodSpec) bool
	// Stays, if set, is true of the pods to leave alone.
	Stays func(corev1.Pod) bool
	// These are kubectl's --pod-selector, --grace-period, --disable-eviction, --skip-wait-for-delete-timeout and --ignore-daemonsets=false.
	PodSelector      string
	GracePeriod      *int
	Delete           bool
	SkipWaitAfter    int
	RefuseDaemonSets bool
	// KubeletDown skips the wait for the pods to end, which only a kubelet could confirm.
	KubeletDown bool
	// Out gets kubectl's progress and warnings. It may be nil.
	Out io.Writer
}

// Cordon keeps new pods off a node, or lets them on again.
func Cordon(ctx context.Context, api kubernetes.Interface, node *corev1.Node, on bool) error {
	return kubectl.RunCordonOrUncordon(&kubectl.Helper{Ctx: ctx, Client: api}, node, on)
}

// Run evicts the node's pods and waits until they are gone. It does not cordon the node.
func (d Drain) Run(ctx context.Context) error { return kubectl.RunNodeDrain(d.helper(ctx), d.Node) }

// Pods returns the pods that Run would evict, and kubectl's warnings about them.
func (d Drain) Pods(ctx context.Context) (pods []corev1.Pod, warnings string, err error) {
	list, errs := d.helper(ctx).GetPodsForDeletion(d.Node)
	if len(errs) > 0 {
		return nil, "", errors.Join(errs...)
	}
	return list.Pods(), list.Warnings(), nil
}

// EvictPods is Run for a list that Pods has returned.
func (d Drain) EvictPods(ctx context.Context, pods []corev1.Pod) error {
	return d.helper(ctx).DeleteOrEvictPods(pods)
}

func (d Drain) helper(ctx context.Context) *kubectl.Helper {
	if d.Out == nil {
		d.Out = io.Discard
	}
	helper := &kubectl.Helper{
		Ctx: ctx, Client: d.API, Out: d.Out, ErrOut: d.Out,
		Timeout: d.Timeout, GracePeriodSeconds: -1, EvictErrorRetryDelay: cmp.Or(d.RetryDelay, 5*time.Second),
		PodSelector: d.PodSelector, DisableEviction: d.Delete, SkipWaitForDeleteTimeoutSeconds: d.SkipWaitAfter, IgnoreAllDaemonSets: !d.RefuseDaemonSets,
		Force: true, DeleteEmptyDirData: true, AdditionalFilters: []kubectl.PodFilter{d.filter}, // which decides in place of these two
	}
	if d.GracePeriod != nil {
		helper.GracePeriodSeconds = *d.GracePeriod
	}
	if d.KubeletDown {
		helper.SkipWaitForDeleteTimeoutSeconds, helper.GracePeriodSeconds = 1, 1
	}
	return helper
}

func (d Drain) filter(pod corev1.Pod) kubectl.PodDeleteStatus {
	ended, unmanaged := podstate.Ended(&pod), metav1.GetControllerOf(&pod) == nil
	switch {
	case d.Unmanaged == Leave && unmanaged, d.Stays != nil && d.Stays(pod):
		return kubectl.MakePodDeleteStatusSkip()
	case d.Unmanaged == Refuse && unmanaged && !ended:
		return kubectl.MakePodDeleteStatusWithError("Pods that declare no controller (use --force to override)")
	case d.HasLocalData != nil && !ended && d.HasLocalData(pod.Spec):
		return kubectl.MakePodDeleteStatusWithError("Pods with local storage (use --delete-emptydir-data to override)")
	}
	return kubectl.MakePodDeleteStatusOkay()
}
