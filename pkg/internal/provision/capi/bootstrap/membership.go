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
	// removalTimeout is how long an unreachable cluster holds up a Machine's deletion.
	removalTimeout = 5 * time.Minute
)

// maintainToken renews a token until the machine has a Node, and then revokes the token.
func (r *reconcileRun) maintainToken(ctx context.Context) (again time.Duration, err error) {
	if was := meta.FindStatusCondition(r.config.Status.Conditions, tokenCondition); was != nil && was.Reason == usedReason || !r.machine.DeletionTimestamp.IsZero() {
		return 0, nil
	} else if err := r.holdForRemoval(ctx); err != nil {
		return 0, err
	}
	grant, used := adminapi.Grant{ID: workload.TokenID(r.config.Name)}, r.machine.Status.NodeRef.IsDefined()
	if !used {
		grant.Seconds = int(r.TokenTTL.Seconds())
	}
	opened, err := workload.Open(ctx, r.Client, r.cluster, false)
	if err == nil {
		err = opened.Grant(ctx, grant)
	}
	switch {
	case workload.Refused(err):
		r.conditions.Set(tokenCondition, false, "Refused", err.Error()+"; if the machine has not joined, delete it")
		return r.TokenTTL, nil
	case err != nil:
		r.conditions.Set(tokenCondition, false, "ClusterUnreachable", err.Error())
		return soon, nil
	case used:
		r.conditions.Set(tokenCondition, false, usedReason, "the machine has joined, and its token is revoked")
		return 0, nil
	}
	r.conditions.Flag(tokenCondition, true, "")
	return r.TokenTTL / 3, nil
}

// holdForRemoval adds a finalizer that keeps the config until its node has left the cluster. A KeelsonControlPlane removes its
// own servers, so their configs need none.
func (r *reconcileRun) holdForRemoval(ctx context.Context) error {
	// Match by the label, since a restored Machine has no owner at first.
	if plane := r.cluster.Spec.ControlPlaneRef; plane.Kind == "KeelsonControlPlane" && plane.Name == r.machine.Labels[clusterv1.MachineControlPlaneNameLabel] {
		return nil
	}
	return contract.SetFinalizer(ctx, r.Client, r.config, finalizer, true)
}

// drained reports whether a Machine's deletion is waiting for its config to be deleted.
func drained(machine *clusterv1.Machine) bool {
	deleting := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineDeletingCondition)
	return deleting != nil && deleting.Reason == clusterv1.MachineDeletingWaitingForBootstrapDeletionReason
}

// leave revokes a node's access, and frees its name and address. Cluster API itself deletes only the Node object.
func (r *reconcileRun) leave(ctx context.Context, hasCluster bool) (again time.Duration, err error) {
	if !controllerutil.ContainsFinalizer(r.config, finalizer) {
		return 0, nil
	} else if r.machine.Name != "" && (r.machine.DeletionTimestamp.IsZero() || r.machine.Status.NodeRef.IsDefined() && !drained(r.machine)) {
		return soon, nil // the config was deleted ahead of its machine, which still is a node
	}
	if hasCluster && r.cluster.DeletionTimestamp.IsZero() {
		opened, err := workload.Open(ctx, r.Client, r.cluster, false)
		if err == nil {
			err = opened.Remove(ctx, adminapi.Removal{Token: workload.TokenID(r.config.Name)})
		}
		if err != nil && time.Since(r.config.DeletionTimestamp.Time) < removalTimeout {
			r.conditions.Set("Deleting", true, "RemovingNode", err.Error())
			return soon, nil
		} else if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "The node stays a member; run `keelson node remove` on a server", "node", r.machine.Status.NodeRef.Name)
		}
	}
	return 0, contract.SetFinalizer(ctx, r.Client, r.config, finalizer, false)
}
