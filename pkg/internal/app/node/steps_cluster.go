package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

// The steps that need the API server.

// register labels the Node by server-side apply, and not through the kubelet, which sets labels only
// when it first registers and never removes one.
func (p *pass) register(ctx context.Context, progress *supervise.Progress) error {
	if p.spec.ExternalIP != "" {
		if err := progress.Await(ctx, "the Node to take its addresses", bounded(p.setAddresses)); err != nil {
			return err
		}
	}
	if err := p.awaitNode(ctx, progress, "the kubelet to register the node", func(node *corev1.Node) error {
		for _, address := range node.Status.Addresses {
			if address.Address == p.record.Address.String() {
				return nil
			}
		}
		return fmt.Errorf("the Node does not have the address %s yet", p.record.Address)
	}); err != nil {
		return err
	}
	labelled := applycorev1.Node(p.record.NodeName).WithLabels(p.Plan.NodeLabels)
	return progress.Await(ctx, "the node's labels and taints to be set", bounded(func(ctx context.Context) error {
		node, err := p.clients.api.CoreV1().Nodes().Apply(ctx, labelled, metav1.ApplyOptions{FieldManager: engine.FieldManager, Force: true})
		// Not in a reload, which may come while the node is being drained.
		if err == nil && !p.earlier["registration"] {
			err = teardown.Undrain(ctx, p.clients.api, node)
		}
		if err != nil {
			return err
		}
		return p.keepTaints(ctx)
	}))
}

func (p *pass) setUpPodNetwork(ctx context.Context, progress *supervise.Progress) error {
	if !p.record.HasFlannel() {
		return nil
	}
	// Before the CNI config, which lets pods start.
	if err := p.child(component.PodNetwork)(ctx, progress); err != nil {
		return err
	}
	input := p.input
	if err := p.awaitNode(ctx, progress, "kube-controller-manager to give the node its pod subnet", func(node *corev1.Node) error {
		if input.Node.PodSubnet.UnmarshalText([]byte(strings.Join(node.Spec.PodCIDRs, ","))) != nil {
			return errors.New("the Node has no podCIDR")
		}
		return nil
	}); err != nil {
		return err
	}
	file, err := input.CNIConfig()
	if err != nil {
		return err
	}
	return errors.Join(apply.WriteFile(file), p.updateRecord(func(r *nodestate.Record) { r.PodSubnet = input.Node.PodSubnet }))
}

func (p *pass) awaitNodeReady(ctx context.Context, progress *supervise.Progress) error {
	what := "the node to be Ready"
	if p.record.OtherCNI == clusterinfo.NoCNI {
		what += ", which takes a pod network that you install"
	}
	return p.awaitNode(ctx, progress, what, members.Ready)
}

// awaitDNS also gives a cluster that has grown a second DNS pod, so that names outlast the loss of a server.
func (p *pass) awaitDNS(ctx context.Context, progress *supervise.Progress) error {
	if p.isServer() && p.record.Joins() && p.hasDNS() {
		if err := p.awaitNode(ctx, progress, "the node to take pods", func(node *corev1.Node) error {
			if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady }) {
				return errors.New("it is still tainted as not ready")
			}
			return nil
		}); err != nil {
			return err
		}
		if err := progress.Await(ctx, "CoreDNS to be scaled", bounded(func(ctx context.Context) error { return coredns.Spread(ctx, p.clients.api) })); err != nil {
			return err
		}
	}
	return p.await(dnsComponent)(ctx, progress)
}

// awaitNode watches the Node until it meets a condition.
func (p *pass) awaitNode(ctx context.Context, progress *supervise.Progress, what string, condition func(*corev1.Node) error) error {
	return progress.Await(ctx, what, func(ctx context.Context) error {
		// Each watch is short, so that what is still missing gets shown.
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		watch, err := p.clients.api.CoreV1().Nodes().Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: p.record.NodeName}))
		if err != nil {
			return err
		}
		defer watch.Stop()
		err = errors.New("there is no Node named " + p.record.NodeName)
		for event := range watch.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				if err = condition(node); err == nil {
					break
				}
			}
		}
		return err
	})
}
