// Package bootstrap is the controller of KeelsonConfigs. It writes each one's Secret, keeps its token alive until it is
// used, and takes the node out of its cluster when the machine has gone.
package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=keelsonconfigs,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=keelsonconfigs/status,verbs=patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machines,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;create;patch
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;create;update;patch

const (
	kind = "KeelsonConfig"
	// soon is when to look again at what no watch tells of: a Secret, or the workload cluster.
	soon = 5 * time.Second
)

// Controller reconciles KeelsonConfigs.
type Controller struct {
	// Client must not read from a cache: what is written depends on what is not there.
	Client      client.Client
	WatchFilter string
	TokenTTL    time.Duration
}

// Register has a manager run it.
func (c *Controller) Register(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).For(new(bootstrapv1.KeelsonConfig)).
		Watches(new(clusterv1.Machine), handler.EnqueueRequestsFromMapFunc(func(_ context.Context, machine client.Object) []ctrl.Request {
			return configOf(machine.(*clusterv1.Machine))
		})).
		Watches(new(clusterv1.Cluster), handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, cluster client.Object) (requests []ctrl.Request) {
			var machines clusterv1.MachineList
			_ = manager.GetCache().List(ctx, &machines, client.InNamespace(cluster.GetNamespace()), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.GetName()})
			for i := range machines.Items {
				requests = append(requests, configOf(&machines.Items[i])...)
			}
			return requests
		}), builder.WithPredicates(contract.ClusterChanges())).
		Complete(c)
}

func configOf(machine *clusterv1.Machine) []ctrl.Request {
	if ref := machine.Spec.Bootstrap.ConfigRef; ref.Kind == kind {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: machine.Namespace, Name: ref.Name}}}
	}
	return nil
}

// pass is one look at one config.
type pass struct {
	*Controller
	config     *bootstrapv1.KeelsonConfig
	machine    *clusterv1.Machine
	cluster    *clusterv1.Cluster
	conditions contract.Conditions
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	p := &pass{Controller: c, config: new(bootstrapv1.KeelsonConfig), machine: new(clusterv1.Machine), cluster: new(clusterv1.Cluster)}
	if err := c.Client.Get(ctx, request.NamespacedName, p.config); err != nil || !contract.Watched(p.config, c.WatchFilter) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := p.config.DeepCopy()
	p.conditions = contract.Conditions{List: &p.config.Status.Conditions, Generation: p.config.Generation}
	again, err := p.run(ctx)
	if p.config.Status.ObservedGeneration = p.config.Generation; !equality.Semantic.DeepEqual(before.Status, p.config.Status) {
		err = errors.Join(err, client.IgnoreNotFound(c.Client.Status().Patch(ctx, p.config, client.MergeFrom(before))))
	}
	return contract.Result(again, err)
}

func (p *pass) run(ctx context.Context) (again time.Duration, err error) {
	get := func(name string, into client.Object) (bool, error) {
		if name == "" {
			return false, nil
		}
		err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.config.Namespace, Name: name}, into)
		return !apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	hasMachine, err := get(contract.Owner(p.config, "Machine"), p.machine)
	if err != nil {
		return 0, err
	}
	hasCluster, err := get(cmp.Or(p.machine.Spec.ClusterName, p.config.Labels[clusterv1.ClusterNameLabel]), p.cluster)
	if err != nil {
		return 0, err
	}
	paused := contract.Paused(p.cluster, p.config)
	switch p.conditions.Flag(clusterv1.PausedCondition, paused, ""); {
	case paused:
		return 0, nil
	case !p.config.DeletionTimestamp.IsZero():
		return p.leave(ctx, hasCluster)
	case contract.Owner(p.config, "MachinePool") != "":
		p.fail("MachinePoolUnsupported", "each machine has a token of its own, which a pool's machines cannot; use a MachineDeployment")
		return 0, nil
	case !hasMachine:
		p.conditions.Set(clusterv1.ReadyCondition, false, "WaitingForMachine", "no Machine owns it yet")
		return 0, nil
	case !hasCluster:
		p.conditions.Set(clusterv1.ReadyCondition, false, "WaitingForCluster", fmt.Sprintf("there is no Cluster %q", p.machine.Spec.ClusterName))
		return 0, nil
	}
	return p.provide(ctx)
}

func (p *pass) fail(reason, message string) {
	p.conditions.Set(clusterv1.ReadyCondition, false, reason, message)
	p.config.Status.FailureReason, p.config.Status.FailureMessage = reason, message
}
