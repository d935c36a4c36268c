package controlplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/userdata"
	"keelson.dev/keelson/pkg/internal/provision/capi/workload"
)

// This file checks what the spec would do to a new machine and to the cluster.

func (r *reconcileRun) prepare(ctx context.Context, spec bootstrapv1.KeelsonConfigSpec) (*userdata.Draft, error) {
	return userdata.Prepare(userdata.Request{
		Spec: spec, Cluster: r.cluster.Spec, Machine: r.plane.Name + "-xxxxx", Kubernetes: r.plane.Spec.Version, Role: clusterinfo.Server,
		Secret: contract.Secrets(ctx, r.Client, r.plane.Namespace),
	})
}

// checkSpec checks everything that a new machine would need, so that a mistake in the spec replaces no machine.
func (r *reconcileRun) checkSpec(ctx context.Context) error {
	spec := r.plane.Spec
	draft, err := r.prepare(ctx, spec.KeelsonConfigSpec)
	if err != nil {
		return err
	} else if err := checkKeys(draft.Vetted, r.census, r.cluster.Spec.ControlPlaneEndpoint.Host); err != nil {
		return err
	}
	r.draft = draft
	// Once the cluster runs with its own keys, a refusal would only keep its machines from being replaced.
	if unused := workload.CheckSupplied(ctx, r.Client, r.cluster); unused == nil {
		r.conditions.Flag(secretsCondition, true, "")
	} else if fault, is := errors.AsType[*userdata.Fault](unused); is && r.claim.Founded {
		r.conditions.Set(secretsCondition, false, fault.Reason, fault.Message)
	} else {
		return unused
	}
	if _, err := version.ParseSemantic(spec.Version); err != nil {
		return &userdata.Fault{Reason: "InvalidVersion", Message: "version: " + err.Error()}
	}
	for _, machine := range r.machines {
		if machine.Status.NodeRef.IsDefined() && !clusterinfo.MayReplace(machine.Spec.Version, spec.Version) {
			return &userdata.Fault{Reason: "InvalidVersion", Message: machine.Name + " runs " + machine.Spec.Version +
				", and Kubernetes can neither go back nor skip a minor version; correct version"}
		}
	}
	_, err = r.template(ctx, spec.MachineTemplate.Spec.InfrastructureRef)
	return err
}

// checkKeys refuses config changes that a running cluster cannot take. The CRD checks them too, but it sees neither patches nor Secrets.
func checkKeys(wanted config.Vetted, running adminapi.Census, endpoint string) error {
	for _, key := range slices.Sorted(maps.Keys(wanted.Fixed)) {
		if has := running.Fixed[key]; has != "" && has != wanted.Fixed[key] {
			return &userdata.Fault{Reason: userdata.InvalidConfig, Message: fmt.Sprintf("%s was fixed as %s when the cluster started, and cannot become %s", key, has, wanted.Fixed[key])}
		}
	}
	if address, set := wanted.Declared["vip.address"]; set && address != endpoint && running.Settings["vip.address"] == endpoint {
		return &userdata.Fault{Reason: userdata.InvalidConfig, Message: "vip.address cannot change, since it is the Cluster's controlPlaneEndpoint"}
	}
	return nil
}

// dropped names the cluster-wide keys that a machine was given, and that the spec no longer has. The cluster's endpoint is never given up.
func (r *reconcileRun) dropped(ctx context.Context, machine *clusterv1.Machine) (keys []string, err error) {
	var given bootstrapv1.KeelsonConfig
	if err := r.Client.Get(ctx, client.ObjectKeyFromObject(machine), &given); err != nil || r.draft == nil {
		return nil, client.IgnoreNotFound(err)
	}
	former, err := r.prepare(ctx, given.Spec)
	if errors.As(err, new(*userdata.Fault)) {
		return nil, nil // its Secret is gone, so its keys stay, as orphans
	} else if err != nil {
		return nil, err
	}
	for key, value := range former.Vetted.Declared {
		if _, still := r.draft.Vetted.Declared[key]; !still && value != r.cluster.Spec.ControlPlaneEndpoint.Host {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
