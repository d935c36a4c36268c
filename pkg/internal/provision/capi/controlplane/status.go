package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
)

const (
	specCondition    = "SpecValid"
	secretsCondition = "SecretsUsed"
	etcdCondition    = "EtcdClusterHealthy"
)

// lacking names the machines on which a condition is not true.
func (r *reconcileRun) lacking(condition string) (names []string) {
	for _, machine := range r.machines {
		if !meta.IsStatusConditionTrue(machine.Status.Conditions, condition) {
			names = append(names, machine.Name)
		}
	}
	return names
}

func (r *reconcileRun) countMachines() {
	status, all := &r.plane.Status, len(r.machines)
	status.ObservedGeneration, status.Selector = r.plane.Generation, labels.FormatLabels(r.selector())
	status.Replicas = new(int32(all))
	status.ReadyReplicas = new(int32(all - len(r.lacking(clusterv1.MachineReadyCondition))))
	status.AvailableReplicas = new(int32(all - len(r.lacking(clusterv1.MachineAvailableCondition))))
	status.UnavailableReplicas = new(max(r.plane.Spec.Replicas-*status.AvailableReplicas, 0))
	status.UpToDateReplicas = new(int32(len(r.state.those(func(m member) bool { return m.outdated == "" }))))
	counts := map[string]int32{}
	for _, machine := range r.machines {
		if _, err := version.ParseSemantic(machine.Spec.Version); err == nil {
			counts[machine.Spec.Version]++
		}
	}
	status.Version, status.Versions = "", nil
	for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		order, _ := version.MustParseSemantic(a).Compare(b) // it has been parsed
		return order
	}) {
		status.Version = cmp.Or(status.Version, name)
		status.Versions = append(status.Versions, clusterv1.StatusVersion{Version: name, Replicas: counts[name]})
	}
}

func (r *reconcileRun) report(next step) {
	r.countMachines()
	r.plane.Status.Initialization.ControlPlaneInitialized, r.plane.Status.Bootstrapped = r.state.founded, r.state.founded
	r.reportOnServers(next)

	unready := r.lacking(clusterv1.MachineReadyCondition)
	if len(unready) > 0 {
		r.conditions.Set(clusterv1.MachinesReadyCondition, false, clusterv1.NotReadyReason, "not ready: "+strings.Join(unready, ", "))
	} else {
		r.conditions.Set(clusterv1.MachinesReadyCondition, true, clusterv1.ReadyReason, "")
	}
	var outdated []string
	for _, m := range r.state.those(func(m member) bool { return m.outdated != "" }) {
		outdated = append(outdated, m.name+": "+m.outdated)
	}
	reason := clusterv1.UpToDateReason
	if len(outdated) > 0 {
		reason = clusterv1.NotUpToDateReason
	}
	r.conditions.Set(clusterv1.MachinesUpToDateCondition, len(outdated) == 0, reason, strings.Join(outdated, "\n"))

	if next.verb == rest && len(outdated) > 0 {
		next.why = "waiting for you to delete the outdated machines, since the strategy is OnDelete"
	}
	doing := func(name string, is bool) {
		if is {
			r.conditions.Flag(name, true, next.why)
		} else {
			r.conditions.Flag(name, false, "")
		}
	}
	doing(clusterv1.RollingOutCondition, len(outdated) > 0)
	doing(clusterv1.ScalingUpCondition, len(r.state.those(func(m member) bool { return !m.deleting })) < r.state.replicas)
	doing(clusterv1.ScalingDownCondition, len(r.machines) > r.state.replicas)
	doing(clusterv1.RemediatingCondition, len(r.state.those(func(m member) bool { return m.failed })) > 0)
}

func (r *reconcileRun) reportOnServers(next step) {
	if r.unreachable != nil {
		reason, message := "NotAvailable", r.unreachable.Error()
		if !r.state.founded {
			reason = "NotInitialized"
		}
		if len(r.machines) == 0 {
			message = next.why
		}
		r.conditions.Set(clusterv1.AvailableCondition, false, reason, message)
		r.conditions.Set(etcdCondition, false, "Unreachable", message)
		return
	}
	quorum := r.census.Etcd
	summary := fmt.Sprintf("%d of %d members of etcd are healthy", quorum.Healthy, quorum.Voters)
	r.conditions.Flag(clusterv1.AvailableCondition, quorum.Held, summary)
	for _, m := range quorum.Members {
		if !m.Healthy && m.Role != health.Learner {
			summary += "; " + m.Name + " " + m.Detail
		}
	}
	r.conditions.Flag(etcdCondition, quorum.Healthy == quorum.Voters, summary)
}

// reportOnMachines sets UpToDate, the only condition of a Machine that the control plane owns.
func (r *reconcileRun) reportOnMachines(ctx context.Context) (err error) {
	for i, m := range r.state.members {
		machine := r.machines[i].DeepCopy()
		if (contract.Conditions{List: &machine.Status.Conditions, Generation: machine.Generation}).Flag(clusterv1.MachineUpToDateCondition, m.outdated == "", m.outdated) {
			err = errors.Join(err, client.IgnoreNotFound(r.Client.Status().Patch(ctx, machine, client.MergeFromWithOptions(&r.machines[i], client.MergeFromWithOptimisticLock{}))))
		}
	}
	return err
}
