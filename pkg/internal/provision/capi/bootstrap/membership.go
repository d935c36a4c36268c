package bootstrap

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/workload"
)

const (
	finalizer      = "keelson.dev/node"
	tokenCondition = "TokenValid"
	usedReason     = "Used"
	// leavePatience is how long a cluster that does not answer holds up a Machine's deletion.
	leavePatience = 5 * time.Minute
)

// tendToken prolongs a token until the machine has a Node, and then revokes it.
func (p *pass) tendToken(ctx context.Context) (again time.Duration, err error) {
	if was := meta.FindStatusCondition(p.config.Status.Conditions, tokenCondition); was != nil && was.Reason == usedReason || !p.machine.DeletionTimestamp.IsZero() {
		return 0, nil
	} else if err := p.holdForRemoval(ctx); err != nil {
		return 0, err
	}
	grant, used := adminapi.Grant{ID: workload.TokenID(p.config.Name)}, p.machine.Status.NodeRef.IsDefined()
	if !used {
		grant.Seconds = int(p.TokenTTL.Seconds())
	}
	opened, err := workload.Open(ctx, p.Client, p.cluster, false)
	if err == nil {
		err = opened.Grant(ctx, grant)
	}
	switch {
	case workload.Refused(err):
		p.conditions.Set(tokenCondition, false, "Refused", err.Error()+"; if the machine has not joined, delete it")
		return p.TokenTTL, nil
	case err != nil:
		p.conditions.Set(tokenCondition, false, "ClusterUnreachable", err.Error())
		return soon, nil
	case used:
		p.conditions.Set(tokenCondition, false, usedReason, "the machine has joined, and its token is revoked")
		return 0, nil
	}
	p.conditions.Flag(tokenCondition, true, "")
	return p.TokenTTL / 3, nil
}

// holdForRemoval keeps the config until its node is out of the cluster. A KeelsonControlPlane sees to that for its own.
func (p *pass) holdForRemoval(ctx context.Context) error {
	// By the label, since a restored Machine has no owner at first.
	if plane := p.cluster.Spec.ControlPlaneRef; plane.Kind == "KeelsonControlPlane" && plane.Name == p.machine.Labels[clusterv1.MachineControlPlaneNameLabel] {
		return nil
	}
	return contract.SetFinalizer(ctx, p.Client, p.config, finalizer, true)
}

// drained reports whether a Machine's deletion has come as far as its config.
func drained(machine *clusterv1.Machine) bool {
	deleting := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineDeletingCondition)
	return deleting != nil && deleting.Reason == clusterv1.MachineDeletingWaitingForBootstrapDeletionReason
}

// leave locks a node out, and frees its name and address. Cluster API deletes only its Node.
func (p *pass) leave(ctx context.Context, hasCluster bool) (again time.Duration, err error) {
	if !controllerutil.ContainsFinalizer(p.config, finalizer) {
		return 0, nil
	} else if p.machine.Name != "" && (p.machine.DeletionTimestamp.IsZero() || p.machine.Status.NodeRef.IsDefined() && !drained(p.machine)) {
		return soon, nil // the config was deleted ahead of its machine, which still is a node
	}
	if hasCluster && p.cluster.DeletionTimestamp.IsZero() {
		opened, err := workload.Open(ctx, p.Client, p.cluster, false)
		if err == nil {
			err = opened.Remove(ctx, adminapi.Removal{Token: workload.TokenID(p.config.Name)})
		}
		if err != nil && time.Since(p.config.DeletionTimestamp.Time) < leavePatience {
			p.conditions.Set("Deleting", true, "RemovingNode", err.Error())
			return soon, nil
		} else if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "The node stays a member; run `keelson node remove` on a server", "node", p.machine.Status.NodeRef.Name)
		}
	}
	return 0, contract.SetFinalizer(ctx, p.Client, p.config, finalizer, false)
}
