package controlplane

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/userdata"
	"keelson.dev/keelson/pkg/internal/provision/capi/workload"
)

// A Machine, its KeelsonConfig and its infrastructure share one name. The Machine is created first and owns the other two. If
// the manager is killed in between, the next manager finds the Machine and creates the rest.

const (
	// hook pauses a Machine's deletion after its drain, before its host is deleted.
	hook = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/keelson"
	// templateAnnotation names the template of a Machine's infrastructure. appliedAnnotation is a digest of what was last
	// applied to the Machine.
	templateAnnotation = "keelson.dev/infrastructure-template"
	appliedAnnotation  = "keelson.dev/applied"
)

type reference = clusterv1.ContractVersionedObjectReference

func templateName(ref reference) string { return ref.APIGroup + "/" + ref.Kind + "/" + ref.Name }

func (r *reconcileRun) create(ctx context.Context, domain string) error {
	name, template := r.plane.Name+"-"+rand.String(5), r.plane.Spec.MachineTemplate.Spec.InfrastructureRef
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{hook: "", templateAnnotation: templateName(template)}},
		Spec: clusterv1.MachineSpec{
			Version: r.plane.Spec.Version, FailureDomain: domain,
			InfrastructureRef: reference{APIGroup: template.APIGroup, Kind: strings.TrimSuffix(template.Kind, clusterv1.TemplateSuffix), Name: name},
		},
	}
	return r.ensureMachine(ctx, machine)
}

func (r *reconcileRun) selector() map[string]string {
	return map[string]string{clusterv1.ClusterNameLabel: r.cluster.Name, clusterv1.MachineControlPlaneLabel: "", clusterv1.MachineControlPlaneNameLabel: r.plane.Name}
}

func (r *reconcileRun) labels() map[string]string {
	labels := merged(r.plane.Spec.MachineTemplate.ObjectMeta.Labels, r.selector())
	if filter, has := r.plane.Labels[clusterv1.WatchLabel]; has {
		labels[clusterv1.WatchLabel] = filter
	}
	return labels
}

func merged(all ...map[string]string) map[string]string {
	sum := map[string]string{}
	for _, one := range all {
		maps.Copy(sum, one)
	}
	return sum
}

// ensureMachine creates a Machine, or updates the fields that may change in place. It then creates the config and infrastructure
// if they are missing.
func (r *reconcileRun) ensureMachine(ctx context.Context, machine *clusterv1.Machine) error {
	if err := r.apply(ctx, machine); err != nil || !machine.DeletionTimestamp.IsZero() || machine.Spec.ProviderID != "" {
		return err
	}
	part := contract.Meta(r.cluster, machine.Name, contract.ControllerRef(machine, clusterv1.GroupVersion.WithKind("Machine")))
	part.Labels, part.Annotations = r.labels(), r.plane.Spec.MachineTemplate.ObjectMeta.Annotations
	if err := r.ensure(ctx, &bootstrapv1.KeelsonConfig{ObjectMeta: *part.DeepCopy(), Spec: r.plane.Spec.KeelsonConfigSpec}); err != nil {
		return err
	}
	// A Machine from an earlier template is already outdated, so it gets no host.
	ref := r.plane.Spec.MachineTemplate.Spec.InfrastructureRef
	if machine.Annotations[templateAnnotation] != templateName(ref) || r.state.specFault != "" {
		return nil
	}
	template, err := r.template(ctx, ref)
	if err != nil {
		return err
	}
	content, _, err := unstructured.NestedMap(template.Object, "spec", "template")
	if err != nil {
		return err
	}
	made := &unstructured.Unstructured{Object: content}
	made.SetGroupVersionKind(template.GroupVersionKind().GroupVersion().WithKind(machine.Spec.InfrastructureRef.Kind))
	made.SetNamespace(part.Namespace)
	made.SetName(part.Name)
	made.SetOwnerReferences(part.OwnerReferences)
	made.SetLabels(merged(made.GetLabels(), part.Labels))
	made.SetAnnotations(merged(made.GetAnnotations(), part.Annotations, map[string]string{
		clusterv1.TemplateClonedFromNameAnnotation: ref.Name, clusterv1.TemplateClonedFromGroupKindAnnotation: ref.GroupKind().String(),
	}))
	return r.ensure(ctx, made)
}

func (r *reconcileRun) ensure(ctx context.Context, object client.Object) error {
	err := r.Client.Get(ctx, client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object))
	if apierrors.IsNotFound(err) {
		return r.Client.Create(ctx, object)
	}
	return err
}

// apply uses server-side apply. A field that is removed from the template then leaves the Machine, and other writers' fields stay.
func (r *reconcileRun) apply(ctx context.Context, machine *clusterv1.Machine) error {
	template := r.plane.Spec.MachineTemplate
	want := &clusterv1.Machine{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "Machine"},
		ObjectMeta: contract.Meta(r.cluster, machine.Name, r.ref()),
		Spec: clusterv1.MachineSpec{
			ClusterName: r.cluster.Name, Version: machine.Spec.Version, FailureDomain: machine.Spec.FailureDomain, InfrastructureRef: machine.Spec.InfrastructureRef,
			Bootstrap:      clusterv1.Bootstrap{ConfigRef: reference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KeelsonConfig", Name: machine.Name}},
			ReadinessGates: template.Spec.ReadinessGates, Deletion: template.Spec.Deletion, Taints: template.Spec.Taints,
		},
	}
	want.Labels = r.labels()
	want.Annotations = merged(template.ObjectMeta.Annotations, map[string]string{templateAnnotation: machine.Annotations[templateAnnotation]})
	content, err := json.Marshal([]any{want.Labels, template.ObjectMeta.Annotations, template.Spec.MachineOptions})
	digest := fmt.Sprintf("%.8x", sha256.Sum256(content))
	_, held := machine.Annotations[hook]
	if err != nil || machine.Annotations[appliedAnnotation] == digest && (held || !machine.DeletionTimestamp.IsZero()) {
		return err
	}
	if want.Annotations[appliedAnnotation] = digest; held || machine.DeletionTimestamp.IsZero() {
		want.Annotations[hook] = ""
	}
	want.UID = machine.UID // so that one that has just gone is not made again
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(want)
	if err != nil {
		return err
	}
	applied := &unstructured.Unstructured{Object: fields}
	if err := r.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("keelson-control-plane"), client.ForceOwnership); err != nil {
		return err
	}
	*machine = clusterv1.Machine{}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(applied.Object, machine)
}

// template reads an infrastructure provider's machine template, in the API version that its CRD names for the contract.
func (r *reconcileRun) template(ctx context.Context, ref reference) (*unstructured.Unstructured, error) {
	refuse := func(format string, args ...any) (*unstructured.Unstructured, error) {
		return nil, &userdata.Fault{Reason: "InvalidTemplate", Message: "machineTemplate.spec.infrastructureRef: " + fmt.Sprintf(format, args...)}
	}
	mapping, err := r.Client.RESTMapper().RESTMapping(ref.GroupKind())
	if meta.IsNoMatchError(err) {
		return refuse("there is no kind %s; install its provider", ref.GroupKind())
	} else if err != nil {
		return nil, err
	}
	var definition metav1.PartialObjectMetadata
	definition.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"})
	if err := r.Client.Get(ctx, client.ObjectKey{Name: mapping.Resource.GroupResource().String()}, &definition); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	versions := cmp.Or(definition.Labels["cluster.x-k8s.io/v1beta2"], definition.Labels["cluster.x-k8s.io/v1beta1"])
	if versions == "" {
		return refuse("%s is no kind of a Cluster API provider", ref.GroupKind())
	}
	template := new(unstructured.Unstructured)
	template.SetGroupVersionKind(ref.GroupKind().WithVersion(versions[strings.LastIndex(versions, "_")+1:]))
	err = r.Client.Get(ctx, client.ObjectKey{Namespace: r.plane.Namespace, Name: ref.Name}, template)
	_, isTemplate, _ := unstructured.NestedMap(template.Object, "spec", "template")
	switch {
	case apierrors.IsNotFound(err):
		return refuse("there is no %s %q in this namespace; create it", ref.Kind, ref.Name)
	case apierrors.IsForbidden(err):
		return refuse("the manager may not read a %s; let its ServiceAccount get and create that provider's machines and templates", ref.GroupKind())
	case err != nil:
		return nil, err
	case !isTemplate:
		return refuse("the %s %q has no spec.template; name a machine template", ref.Kind, ref.Name)
	}
	// Make the Cluster an owner of the template, so that the template is moved and deleted with it. Cluster API does the same
	// for a MachineDeployment.
	if !slices.ContainsFunc(template.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.UID == r.cluster.UID }) {
		owned := template.DeepCopy()
		owned.SetOwnerReferences(append(owned.GetOwnerReferences(), contract.OwnerRef(r.cluster)))
		err = r.Client.Patch(ctx, owned, client.MergeFromWithOptions(template, client.MergeFromWithOptimisticLock{}))
	}
	return template, err
}

// release removes a server from etcd, and only then lets its host be deleted.
func (r *reconcileRun) release(ctx context.Context, machine *clusterv1.Machine) error {
	if r.state.founded {
		server, _ := r.serverOf(machine)
		dropped, err := r.dropped(ctx, machine)
		if err != nil {
			return err
		} else if err := r.workload.Remove(ctx, adminapi.Removal{Token: workload.TokenID(machine.Name), Name: cmp.Or(server.Name, machine.Status.NodeRef.Name), Dropped: dropped}); err != nil {
			return err
		}
	}
	return r.unhook(ctx, machine)
}

func (r *reconcileRun) unhook(ctx context.Context, machine *clusterv1.Machine) error {
	before := machine.DeepCopy()
	if delete(machine.Annotations, hook); len(machine.Annotations) == len(before.Annotations) {
		return nil
	}
	return client.IgnoreNotFound(r.Client.Patch(ctx, machine, client.MergeFrom(before)))
}
