package controlplane

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	controlplanev1 "keelson.dev/keelson/pkg/apis/capi/controlplane/v1"
	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/userdata"
	"keelson.dev/keelson/pkg/internal/provision/capi/workload"
)

// This file observes the state of the Machines and of the workload cluster.

// listMachines lists the control plane's Machines. It adopts those that have lost their owner, as in a restore of the management cluster.
func (r *reconcileRun) listMachines(ctx context.Context) error {
	var list clusterv1.MachineList
	if err := r.Client.List(ctx, &list, client.InNamespace(r.plane.Namespace), client.MatchingLabels{clusterv1.MachineControlPlaneNameLabel: r.plane.Name}); err != nil {
		return err
	}
	for _, machine := range list.Items {
		if r.plane.DeletionTimestamp.IsZero() && machine.Spec.ClusterName == r.cluster.Name {
			if err := contract.Adopt(ctx, r.Client, &machine, r.ref()); err != nil {
				return err
			}
		}
		if metav1.IsControlledBy(&machine, r.plane) {
			r.machines = append(r.machines, machine)
		}
	}
	slices.SortFunc(r.machines, func(a, b clusterv1.Machine) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return nil
}

func (r *reconcileRun) machine(name string) *clusterv1.Machine {
	return &r.machines[slices.IndexFunc(r.machines, func(m clusterv1.Machine) bool { return m.Name == name })]
}

func (r *reconcileRun) observe(ctx context.Context) (err error) {
	strategy := r.plane.Spec.Rollout.Strategy
	r.state = state{replicas: int(r.plane.Spec.Replicas), surge: 1, rolling: strategy.Type != "OnDelete"}
	if surge := strategy.RollingUpdate.MaxSurge; surge != nil {
		r.state.surge = int(*surge)
	}
	for _, domain := range r.cluster.Status.FailureDomains {
		if domain.ControlPlane != nil && *domain.ControlPlane {
			r.state.domains = append(r.state.domains, domain.Name)
		}
	}
	if r.claim, err = workload.ReadClaim(ctx, r.Client, r.cluster); err != nil {
		return err
	}
	// A fault in the spec must not block the removal of a server.
	reaching, checking := r.reach(ctx), r.checkSpec(ctx)
	for _, err := range []error{checking, reaching} {
		if fault, is := errors.AsType[*userdata.Fault](err); is {
			r.state.specFault = fault.Message
			r.conditions.Set(specCondition, false, fault.Reason, fault.Message)
		} else if err != nil {
			return err
		}
	}
	if r.state.specFault == "" {
		r.conditions.Flag(specCondition, true, "")
		if !contract.Reachable(r.cluster) {
			r.state.specFault = r.unreachable.Error()
		}
	}
	r.state.founded, r.state.answers, r.state.voters, r.state.healthy = r.claim.Founded, r.unreachable == nil, r.census.Etcd.Voters, r.census.Etcd.Healthy
	for i := range r.machines {
		m, err := r.observeMachine(ctx, &r.machines[i])
		if err != nil {
			return err
		}
		r.state.members = append(r.state.members, m)
	}
	for _, server := range r.census.Servers {
		if server.Healthy && !r.hasMachine(server) {
			r.state.unclaimed = append(r.state.unclaimed, server.Name)
		}
	}
	return nil
}

// reach maintains the cluster's Secrets, and asks the servers for their state.
func (r *reconcileRun) reach(ctx context.Context) (err error) {
	if !contract.Reachable(r.cluster) {
		r.unreachable = errors.New("the Cluster's infrastructure is not provisioned, or has no controlPlaneEndpoint")
		return nil
	}
	if r.workload, r.unreachable = workload.Open(ctx, r.Client, r.cluster, true); r.unreachable != nil {
		return r.unreachable
	} else if err := r.workload.KeepKubeconfig(ctx, r.ref()); err != nil {
		return err
	}
	// Ask even if there is no Machine. A cluster that answers is never started again, whatever the management cluster has lost.
	if r.census, r.unreachable = r.workload.Census(ctx); r.unreachable != nil {
		return nil
	}
	// A server of the first release cannot send its recovery key. That must not hold up the rollout that replaces the server.
	if err := r.workload.KeepRecoveryKey(ctx); err != nil {
		r.conditions.Set("RecoveryKeyKept", false, "NotFetched", err.Error())
	} else {
		r.conditions.Flag("RecoveryKeyKept", true, "")
	}
	r.claim.Founded = true
	return r.claim.Store(ctx, r.Client)
}

func (r *reconcileRun) ref() metav1.OwnerReference {
	return contract.ControllerRef(r.plane, controlplanev1.GroupVersion.WithKind(kind))
}

func (r *reconcileRun) observeMachine(ctx context.Context, machine *clusterv1.Machine) (m member, err error) {
	m = member{name: machine.Name, domain: machine.Spec.FailureDomain, deleting: !machine.DeletionTimestamp.IsZero()}
	if server, found := r.serverOf(machine); found {
		m.votes, m.up = server.Votes, server.Votes && server.Healthy
		m.serving = m.up && server.Serves && machine.Status.NodeRef.IsDefined()
	}
	conditions := machine.Status.Conditions
	m.failed = meta.IsStatusConditionFalse(conditions, clusterv1.MachineHealthCheckSucceededCondition) &&
		meta.IsStatusConditionFalse(conditions, clusterv1.MachineOwnerRemediatedCondition)
	_, m.marked = machine.Annotations[clusterv1.DeleteMachineAnnotation]
	_, m.held = machine.Annotations[hook]
	if deleting := meta.FindStatusCondition(conditions, clusterv1.MachineDeletingCondition); deleting != nil {
		m.drained = deleting.Reason == clusterv1.MachineDeletingWaitingForPreTerminateHookReason
	}
	// Other controllers' hooks run first, since they may need the node.
	for name := range machine.Annotations {
		m.drained = m.drained && (name == hook || !strings.HasPrefix(name, clusterv1.PreTerminateDeleteHookAnnotationPrefix))
	}
	if err := r.ensureMachine(ctx, machine); apierrors.IsInvalid(err) {
		r.state.specFault = "machineTemplate: " + err.Error()
		r.conditions.Set(specCondition, false, "InvalidTemplate", r.state.specFault)
	} else if err != nil {
		return m, err
	}
	config := new(bootstrapv1.KeelsonConfig)
	if err := r.Client.Get(ctx, client.ObjectKeyFromObject(machine), config); client.IgnoreNotFound(err) != nil {
		return m, err
	}
	spec, after := r.plane.Spec, r.plane.Spec.Rollout.After
	switch {
	case machine.Spec.Version != spec.Version:
		m.outdated = "its version is " + machine.Spec.Version
	case machine.Annotations[templateAnnotation] != templateName(spec.MachineTemplate.Spec.InfrastructureRef):
		m.outdated = "its infrastructure is of another template"
	// A missing config does not make a running machine outdated. The config may not have been restored yet.
	case (config.Name != "" || machine.Spec.ProviderID == "") && !equality.Semantic.DeepEqual(config.Spec, spec.KeelsonConfigSpec):
		m.outdated = "its KeelsonConfig differs"
	case machine.CreationTimestamp.Before(&after) && after.Time.Before(time.Now()):
		m.outdated = "it is older than rollout.after"
	}
	return m, nil
}

// serverOf finds a machine's server by its token, since a machine joins long before it has a node reference.
func (r *reconcileRun) serverOf(machine *clusterv1.Machine) (adminapi.Server, bool) {
	i := slices.IndexFunc(r.census.Servers, func(s adminapi.Server) bool { return r.belongs(s, machine) })
	if i < 0 {
		return adminapi.Server{}, false
	}
	return r.census.Servers[i], true
}

func (r *reconcileRun) belongs(s adminapi.Server, machine *clusterv1.Machine) bool {
	if s.Token != "" {
		return s.Token == workload.TokenID(machine.Name)
	}
	return s.Name == machine.Status.NodeRef.Name || machine.Name == r.claim.Machine && !machine.Status.NodeRef.IsDefined()
}

func (r *reconcileRun) hasMachine(s adminapi.Server) bool {
	return slices.ContainsFunc(r.machines, func(m clusterv1.Machine) bool { return r.belongs(s, &m) })
}

// stray finds a server that is down, and whose Machine was deleted without our hook.
func (r *reconcileRun) stray() (adminapi.Server, bool) {
	for _, s := range r.census.Servers {
		if !s.Healthy && !r.hasMachine(s) {
			return s, true
		}
	}
	return adminapi.Server{}, false
}
