package members

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/drain"
)

// What an upgrade needs of the nodes, one by one.

// Fit says why a node is not Ready; and for a server, why any member of etcd or any API server is not.
func (r *Roster) Fit(ctx context.Context, name string, server bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	object, err := r.API.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	} else if err := Ready(object); err != nil || !server {
		return err
	}
	quorum := r.Etcd.Survey(ctx, nil)
	for _, member := range quorum.Members {
		if address, _ := netip.ParseAddr(member.Address); !member.Healthy || !r.Serves(ctx, address) {
			return fmt.Errorf("etcd or the API server on %s is not healthy", member.Name)
		}
	}
	if !quorum.Held {
		return errors.New("etcd has no quorum")
	}
	return nil
}

// Cordoned reports whether a node takes no new pods.
func (r *Roster) Cordoned(ctx context.Context, name string) (bool, error) {
	object, err := r.API.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	return err == nil && object.Spec.Unschedulable, err
}

// Cordon sets that.
func (r *Roster) Cordon(ctx context.Context, name string, on bool) error {
	_, err := r.API.CoreV1().Nodes().Patch(ctx, name, "application/merge-patch+json", fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Evict moves a node's pods, as their disruption budgets allow, and says which are still there after a few seconds.
// It leaves those that nothing would start again: they run on through an upgrade.
func (r *Roster) Evict(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	helper := &drain.Helper{
		Ctx: ctx, Client: r.API, Timeout: requestTimeout, GracePeriodSeconds: -1, EvictErrorRetryDelay: 2 * time.Second,
		Force: true, DeleteEmptyDirData: true, IgnoreAllDaemonSets: true, Out: io.Discard, ErrOut: io.Discard,
		AdditionalFilters: []drain.PodFilter{func(pod corev1.Pod) drain.PodDeleteStatus {
			if metav1.GetControllerOf(&pod) == nil {
				return drain.MakePodDeleteStatusSkip()
			}
			return drain.MakePodDeleteStatusOkay()
		}},
	}
	err := drain.RunNodeDrain(helper, name)
	if err == nil {
		return nil
	}
	left, errs := helper.GetPodsForDeletion(name)
	if len(errs) > 0 || len(left.Pods()) == 0 {
		return err
	}
	first := left.Pods()[0]
	return fmt.Errorf("%d of its pods have not left, among them %s/%s; a disruption budget may hold them", len(left.Pods()), first.Namespace, first.Name)
}
