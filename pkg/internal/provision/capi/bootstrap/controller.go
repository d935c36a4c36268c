// Package bootstrap is the controller of KeelsonConfigs. It writes each config's Secret, renews its token until the machine has
// joined, and removes the node from its cluster when the machine is deleted.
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
	// soon is the polling interval for what the controller does not watch: Secrets, and the workload cluster.
	soon = 5 * time.Second
)

// Controller reconciles KeelsonConfigs.
type Controller struct {
	// Client must not read from a cache, because the controller creates what it finds missing.
	Client      client.Client
	WatchFilter string
	TokenTTL    time.Duration
}

// Register adds the controller to a manager.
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

// reconcileRun holds the state of one reconciliation of one config.
type reconcileRun struct {
	*Controller
	config     *bootstrapv1.KeelsonConfig
	machine    *clusterv1.Machine
	cluster    *clusterv1.Cluster
	conditions contract.Conditions
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r := &reconcileRun{Controller: c, config: new(bootstrapv1.KeelsonConfig), machine: new(clusterv1.Machine), cluster: new(clusterv1.Cluster)}
	if err := c.Client.Get(ctx, request.NamespacedName, r.config); err != nil || !contract.Watched(r.config, c.WatchFilter) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := r.config.DeepCopy()
	r.conditions = contract.Conditions{List: &r.config.Status.Conditions, Generation: r.config.Generation}
	again, err := r.run(ctx)
	if r.config.Status.ObservedGeneration = r.config.Generation; !equality.Semantic.DeepEqual(before.Status, r.config.Status) {
		err = errors.Join(err, client.IgnoreNotFound(c.Client.Status().Patch(ctx, r.config, client.MergeFrom(before))))
	}
	return contract.Result(again, err)
}

func (r *reconcileRun) run(ctx context.Context) (again time.Duration, err error) {
	get := func(name string, into client.Object) (bool, error) {
		if name == "" {
			return false, nil
		}
		err := r.Client.Get(ctx, client.ObjectKey{Namespace: r.config.Namespace, Name: name}, into)
		return !apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	hasMachine, err := get(contract.Owner(r.config, "Machine"), r.machine)
	if err != nil {
		return 0, err
	}
	hasCluster, err := get(cmp.Or(r.machine.Spec.ClusterName, r.config.Labels[clusterv1.ClusterNameLabel]), r.cluster)
	if err != nil {
		return 0, err
	}
	paused := contract.Paused(r.cluster, r.config)
	switch r.conditions.Flag(clusterv1.PausedCondition, paused, ""); {
	case paused:
		return 0, nil
	case !r.config.DeletionTimestamp.IsZero():
		return r.leave(ctx, hasCluster)
	case contract.Owner(r.config, "MachinePool") != "":
		r.fail("MachinePoolUnsupported", "each machine has a token of its own, which a pool's machines cannot; use a MachineDeployment")
		return 0, nil
	case !hasMachine:
		r.conditions.Set(clusterv1.ReadyCondition, false, "WaitingForMachine", "no Machine owns it yet")
		return 0, nil
	case !hasCluster:
		r.conditions.Set(clusterv1.ReadyCondition, false, "WaitingForCluster", fmt.Sprintf("there is no Cluster %q", r.machine.Spec.ClusterName))
		return 0, nil
	}
	return r.provide(ctx)
}

func (r *reconcileRun) fail(reason, message string) {
	r.conditions.Set(clusterv1.ReadyCondition, false, reason, message)
	r.config.Status.FailureReason, r.config.Status.FailureMessage = reason, message
}
