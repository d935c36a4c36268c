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

// What the spec would make of a new machine, and of the cluster.

func (p *pass) prepare(ctx context.Context, spec bootstrapv1.KeelsonConfigSpec) (*userdata.Draft, error) {
	return userdata.Prepare(userdata.Request{
		Spec: spec, Cluster: p.cluster.Spec, Machine: p.plane.Name + "-xxxxx", Kubernetes: p.plane.Spec.Version, Role: clusterinfo.Server,
		Secret: contract.Secrets(ctx, p.Client, p.plane.Namespace),
	})
}

// checkSpec tries what a new machine would need, so that a mistake replaces none.
func (p *pass) checkSpec(ctx context.Context) error {
	spec := p.plane.Spec
	draft, err := p.prepare(ctx, spec.KeelsonConfigSpec)
	if err != nil {
		return err
	} else if err := checkKeys(draft.Vetted, p.census, p.cluster.Spec.ControlPlaneEndpoint.Host); err != nil {
		return err
	}
	p.draft = draft
	// Once the cluster runs with keys of its own, refusing would only keep its machines from being replaced.
	if unused := workload.CheckSupplied(ctx, p.Client, p.cluster); unused == nil {
		p.conditions.Flag(secretsCondition, true, "")
	} else if fault, is := errors.AsType[*userdata.Fault](unused); is && p.claim.Founded {
		p.conditions.Set(secretsCondition, false, fault.Reason, fault.Message)
	} else {
		return unused
	}
	if _, err := version.ParseSemantic(spec.Version); err != nil {
		return &userdata.Fault{Reason: "InvalidVersion", Message: "version: " + err.Error()}
	}
	for _, machine := range p.machines {
		if machine.Status.NodeRef.IsDefined() && !clusterinfo.MayReplace(machine.Spec.Version, spec.Version) {
			return &userdata.Fault{Reason: "InvalidVersion", Message: machine.Name + " runs " + machine.Spec.Version +
				", and Kubernetes can neither go back nor skip a minor version; correct version"}
		}
	}
	_, err = p.template(ctx, spec.MachineTemplate.Spec.InfrastructureRef)
	return err
}

// checkKeys refuses what a running cluster cannot take. The CRD does that too, but sees neither patches nor Secrets.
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
func (p *pass) dropped(ctx context.Context, machine *clusterv1.Machine) (keys []string, err error) {
	var given bootstrapv1.KeelsonConfig
	if err := p.Client.Get(ctx, client.ObjectKeyFromObject(machine), &given); err != nil || p.draft == nil {
		return nil, client.IgnoreNotFound(err)
	}
	former, err := p.prepare(ctx, given.Spec)
	if errors.As(err, new(*userdata.Fault)) {
		return nil, nil // its Secret is gone, so its keys stay, as orphans
	} else if err != nil {
		return nil, err
	}
	for key, value := range former.Vetted.Declared {
		if _, still := p.draft.Vetted.Declared[key]; !still && value != p.cluster.Spec.ControlPlaneEndpoint.Host {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
