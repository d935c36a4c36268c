package members

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cluster/drain"
)

// This file has the steps that a rolling upgrade takes on each node.

// Fit fails if a node is not Ready. For a server, it also fails if any etcd member or API server is unhealthy.
func (r *Client) Fit(ctx context.Context, name string, server bool) error {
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
func (r *Client) Cordoned(ctx context.Context, name string) (bool, error) {
	object, err := r.API.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	return err == nil && object.Spec.Unschedulable, err
}

// Cordon cordons or uncordons a node. A missing Node is no error.
func (r *Client) Cordon(ctx context.Context, name string, on bool) error {
	_, err := r.API.CoreV1().Nodes().Patch(ctx, name, "application/merge-patch+json", fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Evict evicts a node's pods as their disruption budgets allow. It fails if any are left after a few seconds.
// Pods without a controller stay, and keep running through the upgrade.
func (r *Client) Evict(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	d := drain.Drain{API: r.API, Node: name, Timeout: requestTimeout, RetryDelay: 2 * time.Second, Unmanaged: drain.Leave}
	err := d.Run(ctx)
	if err == nil {
		return nil
	}
	left, _, _ := d.Pods(ctx) // if the list fails too, the drain's error says more
	if len(left) == 0 {
		return err
	}
	return fmt.Errorf("%d of its pods have not left, among them %s/%s; a disruption budget may hold them", len(left), left[0].Namespace, left[0].Name)
}
