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

// How a pass learns the state.

// listMachines adopts those that have lost their owner, as in a restore of the management cluster.
func (p *pass) listMachines(ctx context.Context) error {
	var list clusterv1.MachineList
	if err := p.Client.List(ctx, &list, client.InNamespace(p.plane.Namespace), client.MatchingLabels{clusterv1.MachineControlPlaneNameLabel: p.plane.Name}); err != nil {
		return err
	}
	for _, machine := range list.Items {
		if p.plane.DeletionTimestamp.IsZero() && machine.Spec.ClusterName == p.cluster.Name {
			if err := contract.Adopt(ctx, p.Client, &machine, p.ref()); err != nil {
				return err
			}
		}
		if metav1.IsControlledBy(&machine, p.plane) {
			p.machines = append(p.machines, machine)
		}
	}
	slices.SortFunc(p.machines, func(a, b clusterv1.Machine) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return nil
}

func (p *pass) machine(name string) *clusterv1.Machine {
	return &p.machines[slices.IndexFunc(p.machines, func(m clusterv1.Machine) bool { return m.Name == name })]
}

func (p *pass) look(ctx context.Context) (err error) {
	strategy := p.plane.Spec.Rollout.Strategy
	p.state = state{replicas: int(p.plane.Spec.Replicas), surge: 1, rolling: strategy.Type != "OnDelete"}
	if surge := strategy.RollingUpdate.MaxSurge; surge != nil {
		p.state.surge = int(*surge)
	}
	for _, domain := range p.cluster.Status.FailureDomains {
		if domain.ControlPlane != nil && *domain.ControlPlane {
			p.state.domains = append(p.state.domains, domain.Name)
		}
	}
	if p.claim, err = workload.ReadClaim(ctx, p.Client, p.cluster); err != nil {
		return err
	}
	// A fault in the spec must not keep a server from being seen off.
	reaching, checking := p.reach(ctx), p.checkSpec(ctx)
	for _, err := range []error{checking, reaching} {
		if fault, is := errors.AsType[*userdata.Fault](err); is {
			p.state.unfit = fault.Message
			p.conditions.Set(specCondition, false, fault.Reason, fault.Message)
		} else if err != nil {
			return err
		}
	}
	if p.state.unfit == "" {
		p.conditions.Flag(specCondition, true, "")
		if !contract.Reachable(p.cluster) {
			p.state.unfit = p.silence.Error()
		}
	}
	p.state.founded, p.state.answers, p.state.voters, p.state.healthy = p.claim.Founded, p.silence == nil, p.census.Etcd.Voters, p.census.Etcd.Healthy
	for i := range p.machines {
		m, err := p.lookAt(ctx, &p.machines[i])
		if err != nil {
			return err
		}
		p.state.members = append(p.state.members, m)
	}
	for _, server := range p.census.Servers {
		if server.Healthy && !p.hasMachine(server) {
			p.state.unclaimed = append(p.state.unclaimed, server.Name)
		}
	}
	return nil
}

// reach sees to the cluster's Secrets, and takes the census.
func (p *pass) reach(ctx context.Context) (err error) {
	if !contract.Reachable(p.cluster) {
		p.silence = errors.New("the Cluster's infrastructure is not provisioned, or has no controlPlaneEndpoint")
		return nil
	}
	if p.workload, p.silence = workload.Open(ctx, p.Client, p.cluster, true); p.silence != nil {
		return p.silence
	} else if err := p.workload.KeepKubeconfig(ctx, p.ref()); err != nil {
		return err
	}
	// Also without any Machine: a cluster that answers is never started again, whatever the management cluster has lost.
	if p.census, p.silence = p.workload.Census(ctx); p.silence != nil {
		return nil
	}
	// A server of the first release cannot give it, and that must not hold up the rollout that replaces the server.
	if err := p.workload.KeepRecoveryKey(ctx); err != nil {
		p.conditions.Set("RecoveryKeyKept", false, "NotFetched", err.Error())
	} else {
		p.conditions.Flag("RecoveryKeyKept", true, "")
	}
	p.claim.Founded = true
	return p.claim.Store(ctx, p.Client)
}

func (p *pass) ref() metav1.OwnerReference {
	return contract.ControllerRef(p.plane, controlplanev1.GroupVersion.WithKind(kind))
}

func (p *pass) lookAt(ctx context.Context, machine *clusterv1.Machine) (m member, err error) {
	m = member{name: machine.Name, domain: machine.Spec.FailureDomain, deleting: !machine.DeletionTimestamp.IsZero()}
	if server, found := p.serverOf(machine); found {
		m.votes, m.up = server.Votes, server.Votes && server.Healthy
		m.sound = m.up && server.Serves && machine.Status.NodeRef.IsDefined()
	}
	conditions := machine.Status.Conditions
	m.failed = meta.IsStatusConditionFalse(conditions, clusterv1.MachineHealthCheckSucceededCondition) &&
		meta.IsStatusConditionFalse(conditions, clusterv1.MachineOwnerRemediatedCondition)
	_, m.marked = machine.Annotations[clusterv1.DeleteMachineAnnotation]
	_, m.held = machine.Annotations[hook]
	if deleting := meta.FindStatusCondition(conditions, clusterv1.MachineDeletingCondition); deleting != nil {
		m.drained = deleting.Reason == clusterv1.MachineDeletingWaitingForPreTerminateHookReason
	}
	// Others' hooks come first: they may need the node.
	for name := range machine.Annotations {
		m.drained = m.drained && (name == hook || !strings.HasPrefix(name, clusterv1.PreTerminateDeleteHookAnnotationPrefix))
	}
	if err := p.keep(ctx, machine); apierrors.IsInvalid(err) {
		p.state.unfit = "machineTemplate: " + err.Error()
		p.conditions.Set(specCondition, false, "InvalidTemplate", p.state.unfit)
	} else if err != nil {
		return m, err
	}
	config := new(bootstrapv1.KeelsonConfig)
	if err := p.Client.Get(ctx, client.ObjectKeyFromObject(machine), config); client.IgnoreNotFound(err) != nil {
		return m, err
	}
	spec, after := p.plane.Spec, p.plane.Spec.Rollout.After
	switch {
	case machine.Spec.Version != spec.Version:
		m.outdated = "its version is " + machine.Spec.Version
	case machine.Annotations[templateAnnotation] != templateName(spec.MachineTemplate.Spec.InfrastructureRef):
		m.outdated = "its infrastructure is of another template"
	// A config that is missing says nothing of a machine that runs. It may not be restored yet.
	case (config.Name != "" || machine.Spec.ProviderID == "") && !equality.Semantic.DeepEqual(config.Spec, spec.KeelsonConfigSpec):
		m.outdated = "its KeelsonConfig differs"
	case machine.CreationTimestamp.Before(&after) && after.Time.Before(time.Now()):
		m.outdated = "it is older than rollout.after"
	}
	return m, nil
}

// serverOf goes by the token, since a machine has joined long before it is known by its Node.
func (p *pass) serverOf(machine *clusterv1.Machine) (adminapi.Server, bool) {
	i := slices.IndexFunc(p.census.Servers, func(s adminapi.Server) bool { return p.belongs(s, machine) })
	if i < 0 {
		return adminapi.Server{}, false
	}
	return p.census.Servers[i], true
}

func (p *pass) belongs(s adminapi.Server, machine *clusterv1.Machine) bool {
	if s.Token != "" {
		return s.Token == workload.TokenID(machine.Name)
	}
	return s.Name == machine.Status.NodeRef.Name || machine.Name == p.claim.Machine && !machine.Status.NodeRef.IsDefined()
}

func (p *pass) hasMachine(s adminapi.Server) bool {
	return slices.ContainsFunc(p.machines, func(m clusterv1.Machine) bool { return p.belongs(s, &m) })
}

// stray finds a server that is down, and whose Machine went without its hook.
func (p *pass) stray() (adminapi.Server, bool) {
	for _, s := range p.census.Servers {
		if !s.Healthy && !p.hasMachine(s) {
			return s, true
		}
	}
	return adminapi.Server{}, false
}
