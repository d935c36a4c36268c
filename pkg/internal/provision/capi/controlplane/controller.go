// Package controlplane is the controller of KeelsonControlPlanes. It makes and deletes their Machines one at a time, and takes
// each server out of etcd before its host goes. It remembers nothing between two passes.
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
	// No watch tells of the workload cluster, or of Secrets.
	soon, later = 3 * time.Second, 30 * time.Second
)

// Controller reconciles KeelsonControlPlanes.
type Controller struct {
	// Client must not read from a cache, or a Machine that was just made would be made again.
	Client      client.Client
	WatchFilter string
}

// Register has a manager run it.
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

// beyondStatus keeps a message that differs from pass to pass from causing the next.
func beyondStatus() predicate.Predicate {
	return predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{},
		predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return len(e.ObjectOld.GetOwnerReferences()) != len(e.ObjectNew.GetOwnerReferences())
		}})
}

// pass is one look at one control plane.
type pass struct {
	*Controller
	plane      *controlplanev1.KeelsonControlPlane
	cluster    *clusterv1.Cluster
	conditions contract.Conditions

	// machines are in the order of the state's members.
	machines []clusterv1.Machine
	// draft is what a new machine would get, if the spec is sound.
	draft    *userdata.Draft
	state    state
	workload *workload.Cluster
	claim    workload.Claim
	census   adminapi.Census
	// silence is why the cluster does not answer.
	silence error
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	p := &pass{Controller: c, plane: new(controlplanev1.KeelsonControlPlane), cluster: new(clusterv1.Cluster)}
	if err := c.Client.Get(ctx, request.NamespacedName, p.plane); err != nil || !contract.Watched(p.plane, c.WatchFilter) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := p.plane.DeepCopy()
	p.conditions = contract.Conditions{List: &p.plane.Status.Conditions, Generation: p.plane.Generation}
	again, err := p.run(ctx)
	if !equality.Semantic.DeepEqual(before.Status, p.plane.Status) {
		err = errors.Join(err, client.IgnoreNotFound(c.Client.Status().Patch(ctx, p.plane, client.MergeFrom(before))))
	}
	return contract.Result(again, err)
}

func (p *pass) run(ctx context.Context) (again time.Duration, err error) {
	if name := contract.Owner(p.plane, clusterv1.ClusterKind); name != "" {
		if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.plane.Namespace, Name: name}, p.cluster); err != nil && !apierrors.IsNotFound(err) {
			return 0, err
		}
	}
	paused, deleting := contract.Paused(p.cluster, p.plane), !p.plane.DeletionTimestamp.IsZero()
	if p.conditions.Flag(clusterv1.PausedCondition, paused, ""); paused {
		return 0, nil
	} else if err := p.listMachines(ctx); err != nil {
		return 0, err
	}
	switch p.conditions.Flag(clusterv1.DeletingCondition, deleting, ""); {
	case deleting:
		return p.tearDown(ctx)
	case p.cluster.Name == "":
		p.conditions.Set(clusterv1.AvailableCondition, false, "WaitingForCluster", "no Cluster has it as its controlPlaneRef yet")
		return 0, nil
	}
	if err := contract.SetFinalizer(ctx, p.Client, p.plane, finalizer, true); err != nil {
		return 0, err
	} else if err := p.look(ctx); err != nil {
		return 0, err
	}
	next := p.state.decide()
	p.take(ctx, &next)
	p.report(next)
	if err = p.reportOnMachines(ctx); next.verb == rest && p.state.unfit == "" && p.state.unsound("") == "" {
		return later, err
	}
	return soon, err
}

// take carries out a step. A failure goes into the step, for the conditions to show, and the next pass tries again.
func (p *pass) take(ctx context.Context, next *step) {
	var err error
	switch stray, found := p.stray(); {
	case found && next.verb != release && len(p.state.unclaimed) == 0:
		*next = step{release, "", "taking " + stray.Name + " out of etcd, since it is down and has no machine"}
		err = p.workload.Remove(ctx, adminapi.Removal{Token: stray.Token, Name: stray.Name})
	case next.verb == create:
		err = p.create(ctx, next.on)
	case next.verb == remove:
		err = client.IgnoreNotFound(p.Client.Delete(ctx, p.machine(next.on)))
	case next.verb == release:
		err = p.release(ctx, p.machine(next.on))
	default:
		return
	}
	if err != nil {
		next.why += ": " + err.Error()
	}
	ctrl.LoggerFrom(ctx).Info(next.why)
}

// tearDown leaves etcd alone, since all of it goes. That waits until the cluster has no other machine.
func (p *pass) tearDown(ctx context.Context) (again time.Duration, err error) {
	p.countMachines()
	if controllerutil.ContainsFinalizer(p.plane, metav1.FinalizerOrphanDependents) {
		return soon, nil // its machines are to stay, and are about to lose their owner
	}
	if len(p.machines) > 0 {
		var all clusterv1.MachineList
		if err := p.Client.List(ctx, &all, client.InNamespace(p.plane.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: p.machines[0].Spec.ClusterName}); err != nil {
			return 0, err
		}
		if workers := slices.DeleteFunc(all.Items, func(m clusterv1.Machine) bool {
			return metav1.HasLabel(m.ObjectMeta, clusterv1.MachineControlPlaneLabel)
		}); len(workers) > 0 {
			p.conditions.Set(clusterv1.DeletingCondition, true, "WaitingForWorkers", fmt.Sprintf("the servers stay until the cluster's other Machines are deleted; there are %d", len(workers)))
			return soon, nil
		}
	}
	p.conditions.Set(clusterv1.AvailableCondition, false, "Deleting", "")
	for i := range p.machines {
		machine := &p.machines[i]
		failure := p.unhook(ctx, machine)
		if failure == nil && machine.DeletionTimestamp.IsZero() {
			failure = client.IgnoreNotFound(p.Client.Delete(ctx, machine))
		}
		err = errors.Join(err, failure)
	}
	if len(p.machines) > 0 {
		return soon, err
	}
	return 0, contract.SetFinalizer(ctx, p.Client, p.plane, finalizer, false)
}
