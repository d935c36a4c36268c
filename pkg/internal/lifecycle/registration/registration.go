// Package registration keeps a node's own Node object as planned: its addresses, labels and taints.
package registration

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

const requestTimeout = 30 * time.Second

// Node is a node's hold on its Node object.
type Node struct {
	API  kubernetes.Interface
	Name string
	// Addresses are the node's own, the primary one first. ExternalIP is the config key.
	Addresses  []netip.Addr
	ExternalIP string
	Labels     map[string]string
	Taints     []corev1.Taint
	IsServer   bool
	Board      *health.Board
}

// Register waits for the kubelet to register the Node, and then sets its labels and taints. The kubelet would set labels only
// when it first registers, and never remove one. With undrain, a drain that `keelson stop` has left is undone.
func (n Node) Register(ctx context.Context, progress *supervise.Progress, undrain bool) error {
	if n.ExternalIP != "" {
		if err := progress.Await(ctx, "the Node to take its addresses", retry.Within(requestTimeout, n.setAddresses)); err != nil {
			return err
		}
	}
	if err := n.Await(ctx, progress, "the kubelet to register the node", func(node *corev1.Node) error {
		if !slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == n.Addresses[0].String() }) {
			return fmt.Errorf("the Node does not have the address %s yet", n.Addresses[0])
		}
		return nil
	}); err != nil {
		return err
	}
	labelled := applycorev1.Node(n.Name).WithLabels(n.Labels)
	return progress.Await(ctx, "the node's labels and taints to be set", retry.Within(requestTimeout, func(ctx context.Context) error {
		node, err := n.API.CoreV1().Nodes().Apply(ctx, labelled, metav1.ApplyOptions{FieldManager: engine.FieldManager, Force: true})
		if err == nil && undrain {
			err = teardown.Undrain(ctx, n.API, node)
		}
		if err != nil {
			return err
		}
		return n.keepTaints(ctx)
	}))
}

// keepTaints follows a change of the config. The kubelet sets taints only when it registers, and Kubernetes does
// not let an agent change its own later.
func (n Node) keepTaints(ctx context.Context) error {
	nodes := n.API.CoreV1().Nodes()
	node, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var owned []string
	for _, taint := range n.Taints {
		owned = append(owned, taint.ToString())
	}
	was, now := node.Annotations[clusterinfo.TaintsAnnotation], strings.Join(owned, ",")
	taints, changes := clusterinfo.Retaint(node, n.Taints)
	var pending error
	if len(changes) > 0 && !n.IsServer {
		pending = errors.New("an agent cannot change its own")
	}
	n.Board.Note(health.Problem{
		Code: health.CodeTaints, Severity: health.Warning,
		Fix: "run `keelson kubectl taint node " + node.Name + " --overwrite " + strings.Join(changes, " ") + "` on a server, and then `keelson reload` here",
	}, "the Node's taints are not those of the config", pending)
	if pending != nil || len(changes) == 0 && was == now {
		return nil
	}
	node.Spec.Taints = taints
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterinfo.TaintsAnnotation, now)
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}

// AwaitPodSubnet returns the subnet that the controller manager gives the node.
func (n Node) AwaitPodSubnet(ctx context.Context, progress *supervise.Progress) (subnet clusterinfo.Ranges, err error) {
	err = n.Await(ctx, progress, "kube-controller-manager to give the node its pod subnet", func(node *corev1.Node) error {
		if subnet.UnmarshalText([]byte(strings.Join(node.Spec.PodCIDRs, ","))) != nil {
			return errors.New("the Node has no podCIDR")
		}
		return nil
	})
	return subnet, err
}

// Await watches the Node until it meets a condition.
func (n Node) Await(ctx context.Context, progress *supervise.Progress, what string, condition func(*corev1.Node) error) error {
	// Each watch is short, so that the step can show what is still missing.
	return progress.Await(ctx, what, retry.Within(5*time.Second, func(ctx context.Context) error {
		watch, err := n.API.CoreV1().Nodes().Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: n.Name}))
		if err != nil {
			return err
		}
		defer watch.Stop()
		err = errors.New("there is no Node named " + n.Name)
		for event := range watch.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				if err = condition(node); err == nil {
					break
				}
			}
		}
		return err
	}))
}
