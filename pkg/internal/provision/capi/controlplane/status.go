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

// lacking names the machines of which a condition does not hold.
func (p *pass) lacking(condition string) (names []string) {
	for _, machine := range p.machines {
		if !meta.IsStatusConditionTrue(machine.Status.Conditions, condition) {
			names = append(names, machine.Name)
		}
	}
	return names
}

func (p *pass) countMachines() {
	status, all := &p.plane.Status, len(p.machines)
	status.ObservedGeneration, status.Selector = p.plane.Generation, labels.FormatLabels(p.selector())
	status.Replicas = new(int32(all))
	status.ReadyReplicas = new(int32(all - len(p.lacking(clusterv1.MachineReadyCondition))))
	status.AvailableReplicas = new(int32(all - len(p.lacking(clusterv1.MachineAvailableCondition))))
	status.UnavailableReplicas = new(max(p.plane.Spec.Replicas-*status.AvailableReplicas, 0))
	status.UpToDateReplicas = new(int32(len(p.state.those(func(m member) bool { return m.outdated == "" }))))
	counts := map[string]int32{}
	for _, machine := range p.machines {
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

func (p *pass) report(next step) {
	p.countMachines()
	p.plane.Status.Initialization.ControlPlaneInitialized, p.plane.Status.Bootstrapped = p.state.founded, p.state.founded
	p.reportOnServers(next)

	unready := p.lacking(clusterv1.MachineReadyCondition)
	if len(unready) > 0 {
		p.conditions.Set(clusterv1.MachinesReadyCondition, false, clusterv1.NotReadyReason, "not ready: "+strings.Join(unready, ", "))
	} else {
		p.conditions.Set(clusterv1.MachinesReadyCondition, true, clusterv1.ReadyReason, "")
	}
	var outdated []string
	for _, m := range p.state.those(func(m member) bool { return m.outdated != "" }) {
		outdated = append(outdated, m.name+": "+m.outdated)
	}
	reason := clusterv1.UpToDateReason
	if len(outdated) > 0 {
		reason = clusterv1.NotUpToDateReason
	}
	p.conditions.Set(clusterv1.MachinesUpToDateCondition, len(outdated) == 0, reason, strings.Join(outdated, "\n"))

	if next.verb == rest && len(outdated) > 0 {
		next.why = "waiting for you to delete the outdated machines, since the strategy is OnDelete"
	}
	doing := func(name string, is bool) {
		if is {
			p.conditions.Flag(name, true, next.why)
		} else {
			p.conditions.Flag(name, false, "")
		}
	}
	doing(clusterv1.RollingOutCondition, len(outdated) > 0)
	doing(clusterv1.ScalingUpCondition, len(p.state.those(func(m member) bool { return !m.deleting })) < p.state.replicas)
	doing(clusterv1.ScalingDownCondition, len(p.machines) > p.state.replicas)
	doing(clusterv1.RemediatingCondition, len(p.state.those(func(m member) bool { return m.failed })) > 0)
}

func (p *pass) reportOnServers(next step) {
	if p.silence != nil {
		reason, message := "NotAvailable", p.silence.Error()
		if !p.state.founded {
			reason = "NotInitialized"
		}
		if len(p.machines) == 0 {
			message = next.why
		}
		p.conditions.Set(clusterv1.AvailableCondition, false, reason, message)
		p.conditions.Set(etcdCondition, false, "Unreachable", message)
		return
	}
	quorum := p.census.Etcd
	summary := fmt.Sprintf("%d of %d members of etcd are healthy", quorum.Healthy, quorum.Voters)
	p.conditions.Flag(clusterv1.AvailableCondition, quorum.Held, summary)
	for _, m := range quorum.Members {
		if !m.Healthy && m.Role != health.Learner {
			summary += "; " + m.Name + " " + m.Detail
		}
	}
	p.conditions.Flag(etcdCondition, quorum.Healthy == quorum.Voters, summary)
}

// reportOnMachines sets the one condition of theirs that is the control plane's to set.
func (p *pass) reportOnMachines(ctx context.Context) (err error) {
	for i, m := range p.state.members {
		machine := p.machines[i].DeepCopy()
		if (contract.Conditions{List: &machine.Status.Conditions, Generation: machine.Generation}).Flag(clusterv1.MachineUpToDateCondition, m.outdated == "", m.outdated) {
			err = errors.Join(err, client.IgnoreNotFound(p.Client.Status().Patch(ctx, machine, client.MergeFromWithOptions(&p.machines[i], client.MergeFromWithOptimisticLock{}))))
		}
	}
	return err
}
