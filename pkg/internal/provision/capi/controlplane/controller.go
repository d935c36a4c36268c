// Package controlplane is the controller of KeelsonControlPlanes. It creates and deletes their Machines one at a time, and
// removes each server from etcd before its host is deleted. It keeps no state between reconciliations.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	controlplanev1 "keelson.dev/keelson/pkg/apis/capi/controlplane/v1"
	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/userdata"
	"keelson.dev/keelson/pkg/internal/provision/capi/workload"
)

// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=keelsoncontrolplanes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=keelsoncontrolplanes/status,verbs=patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=keelsonconfigs,verbs=get;create
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=*,verbs=get;create;patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines/status,verbs=patch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get
// +kubebuilder:rbac:groups="",resources=secrets;configmaps,verbs=get;create;update;patch

const (
	kind      = "KeelsonControlPlane"
	finalizer = "keelson.dev/control-plane"
	// The controller watches neither the workload cluster nor Secrets, so it polls at these intervals.
	soon, later = 3 * time.Second, 30 * time.Second
)

// Controller reconciles KeelsonControlPlanes.
type Controller struct {
	// Client must not read from a cache, or a Machine that was just created would be created again.
	Client      client.Client
	WatchFilter string
}

// Register adds the controller to a manager.
func (c *Controller) Register(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(new(controlplanev1.KeelsonControlPlane), builder.WithPredicates(beyondStatus())).Owns(new(clusterv1.Machine)).
		Watches(new(clusterv1.Cluster), handler.EnqueueRequestsFromMapFunc(func(_ context.Context, cluster client.Object) []ctrl.Request {
			if ref := cluster.(*clusterv1.Cluster).Spec.ControlPlaneRef; ref.Kind == kind {
				return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: cluster.GetNamespace(), Name: ref.Name}}}
			}
			return nil
		}), builder.WithPredicates(contract.ClusterChanges())).
		Complete(c)
}

// beyondStatus ignores changes of the status. Otherwise a message that differs each time would trigger the next reconciliation.
func beyondStatus() predicate.Predicate {
	return predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{},
		predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return len(e.ObjectOld.GetOwnerReferences()) != len(e.ObjectNew.GetOwnerReferences())
		}})
}

// reconcileRun holds the state of one reconciliation of one control plane.
type reconcileRun struct {
	*Controller
	plane      *controlplanev1.KeelsonControlPlane
	cluster    *clusterv1.Cluster
	conditions contract.Conditions

	// machines are in the order of the state's members.
	machines []clusterv1.Machine
	// draft is the bootstrap data that a new machine would get, if the spec is valid.
	draft    *userdata.Draft
	state    state
	workload *workload.Cluster
	claim    workload.Claim
	census   adminapi.Census
	// unreachable says why the workload cluster does not answer, or is nil.
	unreachable error
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r := &reconcileRun{Controller: c, plane: new(controlplanev1.KeelsonControlPlane), cluster: new(clusterv1.Cluster)}
	if err := c.Client.Get(ctx, request.NamespacedName, r.plane); err != nil || !contract.Watched(r.plane, c.WatchFilter) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := r.plane.DeepCopy()
	r.conditions = contract.Conditions{List: &r.plane.Status.Conditions, Generation: r.plane.Generation}
	again, err := r.run(ctx)
	if !equality.Semantic.DeepEqual(before.Status, r.plane.Status) {
		err = errors.Join(err, client.IgnoreNotFound(c.Client.Status().Patch(ctx, r.plane, client.MergeFrom(before))))
	}
	return contract.Result(again, err)
}

func (r *reconcileRun) run(ctx context.Context) (again time.Duration, err error) {
	if name := contract.Owner(r.plane, clusterv1.ClusterKind); name != "" {
		if err := r.Client.Get(ctx, client.ObjectKey{Namespace: r.plane.Namespace, Name: name}, r.cluster); err != nil && !apierrors.IsNotFound(err) {
			return 0, err
		}
	}
	paused, deleting := contract.Paused(r.cluster, r.plane), !r.plane.DeletionTimestamp.IsZero()
	if r.conditions.Flag(clusterv1.PausedCondition, paused, ""); paused {
		return 0, nil
	} else if err := r.listMachines(ctx); err != nil {
		return 0, err
	}
	switch r.conditions.Flag(clusterv1.DeletingCondition, deleting, ""); {
	case deleting:
		return r.tearDown(ctx)
	case r.cluster.Name == "":
		r.conditions.Set(clusterv1.AvailableCondition, false, "WaitingForCluster", "no Cluster has it as its controlPlaneRef yet")
		return 0, nil
	}
	if err := contract.SetFinalizer(ctx, r.Client, r.plane, finalizer, true); err != nil {
		return 0, err
	} else if err := r.observe(ctx); err != nil {
		return 0, err
	}
	next := r.state.decide()
	r.carryOut(ctx, &next)
	r.report(next)
	if err = r.reportOnMachines(ctx); next.verb == rest && r.state.specFault == "" && r.state.notServing("") == "" {
		return later, err
	}
	return soon, err
}

// carryOut carries out a step. It adds a failure to the step's text, which the conditions show. The next reconciliation tries again.
func (r *reconcileRun) carryOut(ctx context.Context, next *step) {
	var err error
	switch stray, found := r.stray(); {
	case found && next.verb != release && len(r.state.unclaimed) == 0:
		*next = step{release, "", "taking " + stray.Name + " out of etcd, since it is down and has no machine"}
		err = r.workload.Remove(ctx, adminapi.Removal{Token: stray.Token, Name: stray.Name})
	case next.verb == create:
		err = r.create(ctx, next.on)
	case next.verb == remove:
		err = client.IgnoreNotFound(r.Client.Delete(ctx, r.machine(next.on)))
	case next.verb == release:
		err = r.release(ctx, r.machine(next.on))
	default:
		return
	}
	if err != nil {
		next.why += ": " + err.Error()
	}
	ctrl.LoggerFrom(ctx).Info(next.why)
}

// tearDown deletes all servers, once the cluster has no other machines. It removes no etcd members, since all of etcd is deleted.
func (r *reconcileRun) tearDown(ctx context.Context) (again time.Duration, err error) {
	r.countMachines()
	if controllerutil.ContainsFinalizer(r.plane, metav1.FinalizerOrphanDependents) {
		return soon, nil // its machines are to stay, and are about to lose their owner
	}
	if len(r.machines) > 0 {
		var all clusterv1.MachineList
		if err := r.Client.List(ctx, &all, client.InNamespace(r.plane.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: r.machines[0].Spec.ClusterName}); err != nil {
			return 0, err
		}
		if workers := slices.DeleteFunc(all.Items, func(m clusterv1.Machine) bool {
			return metav1.HasLabel(m.ObjectMeta, clusterv1.MachineControlPlaneLabel)
		}); len(workers) > 0 {
			r.conditions.Set(clusterv1.DeletingCondition, true, "WaitingForWorkers", fmt.Sprintf("the servers stay until the cluster's other Machines are deleted; there are %d", len(workers)))
			return soon, nil
		}
	}
	r.conditions.Set(clusterv1.AvailableCondition, false, "Deleting", "")
	for i := range r.machines {
		machine := &r.machines[i]
		failure := r.unhook(ctx, machine)
		if failure == nil && machine.DeletionTimestamp.IsZero() {
			failure = client.IgnoreNotFound(r.Client.Delete(ctx, machine))
		}
		err = errors.Join(err, failure)
	}
	if len(r.machines) > 0 {
		return soon, err
	}
	return 0, contract.SetFinalizer(ctx, r.Client, r.plane, finalizer, false)
}
