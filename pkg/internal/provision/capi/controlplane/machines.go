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

// A Machine, its KeelsonConfig and its infrastructure have one name. The Machine comes first and owns the others, so a
// manager that is killed in between leaves nothing that the next one does not find.

const (
	// hook holds a Machine's deletion between its drain and the end of its host.
	hook = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/keelson"
	// templateAnnotation names the template of a Machine's infrastructure, and appliedAnnotation is a digest of what was last applied to it.
	templateAnnotation = "keelson.dev/infrastructure-template"
	appliedAnnotation  = "keelson.dev/applied"
)

type reference = clusterv1.ContractVersionedObjectReference

func templateName(ref reference) string { return ref.APIGroup + "/" + ref.Kind + "/" + ref.Name }

func (p *pass) create(ctx context.Context, domain string) error {
	name, template := p.plane.Name+"-"+rand.String(5), p.plane.Spec.MachineTemplate.Spec.InfrastructureRef
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{hook: "", templateAnnotation: templateName(template)}},
		Spec: clusterv1.MachineSpec{
			Version: p.plane.Spec.Version, FailureDomain: domain,
			InfrastructureRef: reference{APIGroup: template.APIGroup, Kind: strings.TrimSuffix(template.Kind, clusterv1.TemplateSuffix), Name: name},
		},
	}
	return p.keep(ctx, machine)
}

func (p *pass) selector() map[string]string {
	return map[string]string{clusterv1.ClusterNameLabel: p.cluster.Name, clusterv1.MachineControlPlaneLabel: "", clusterv1.MachineControlPlaneNameLabel: p.plane.Name}
}

func (p *pass) labels() map[string]string {
	labels := merged(p.plane.Spec.MachineTemplate.ObjectMeta.Labels, p.selector())
	if filter, has := p.plane.Labels[clusterv1.WatchLabel]; has {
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

// keep makes a Machine, or gives it what may change in place, and then makes the parts that it lacks.
func (p *pass) keep(ctx context.Context, machine *clusterv1.Machine) error {
	if err := p.apply(ctx, machine); err != nil || !machine.DeletionTimestamp.IsZero() || machine.Spec.ProviderID != "" {
		return err
	}
	part := contract.Meta(p.cluster, machine.Name, contract.ControllerRef(machine, clusterv1.GroupVersion.WithKind("Machine")))
	part.Labels, part.Annotations = p.labels(), p.plane.Spec.MachineTemplate.ObjectMeta.Annotations
	if err := p.ensure(ctx, &bootstrapv1.KeelsonConfig{ObjectMeta: *part.DeepCopy(), Spec: p.plane.Spec.KeelsonConfigSpec}); err != nil {
		return err
	}
	// One of an earlier template is outdated, and is not worth a host.
	ref := p.plane.Spec.MachineTemplate.Spec.InfrastructureRef
	if machine.Annotations[templateAnnotation] != templateName(ref) || p.state.unfit != "" {
		return nil
	}
	template, err := p.template(ctx, ref)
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
	return p.ensure(ctx, made)
}

func (p *pass) ensure(ctx context.Context, object client.Object) error {
	err := p.Client.Get(ctx, client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object))
	if apierrors.IsNotFound(err) {
		return p.Client.Create(ctx, object)
	}
	return err
}

// apply is server-side, so that what is taken out of the template leaves the Machine, and what others have put there stays.
func (p *pass) apply(ctx context.Context, machine *clusterv1.Machine) error {
	template := p.plane.Spec.MachineTemplate
	want := &clusterv1.Machine{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "Machine"},
		ObjectMeta: contract.Meta(p.cluster, machine.Name, p.ref()),
		Spec: clusterv1.MachineSpec{
			ClusterName: p.cluster.Name, Version: machine.Spec.Version, FailureDomain: machine.Spec.FailureDomain, InfrastructureRef: machine.Spec.InfrastructureRef,
			Bootstrap:      clusterv1.Bootstrap{ConfigRef: reference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KeelsonConfig", Name: machine.Name}},
			ReadinessGates: template.Spec.ReadinessGates, Deletion: template.Spec.Deletion, Taints: template.Spec.Taints,
		},
	}
	want.Labels = p.labels()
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
	if err := p.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("keelson-control-plane"), client.ForceOwnership); err != nil {
		return err
	}
	*machine = clusterv1.Machine{}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(applied.Object, machine)
}

// template reads an infrastructure provider's, in the version that its CRD names for the contract.
func (p *pass) template(ctx context.Context, ref reference) (*unstructured.Unstructured, error) {
	refuse := func(format string, args ...any) (*unstructured.Unstructured, error) {
		return nil, &userdata.Fault{Reason: "InvalidTemplate", Message: "machineTemplate.spec.infrastructureRef: " + fmt.Sprintf(format, args...)}
	}
	mapping, err := p.Client.RESTMapper().RESTMapping(ref.GroupKind())
	if meta.IsNoMatchError(err) {
		return refuse("there is no kind %s; install its provider", ref.GroupKind())
	} else if err != nil {
		return nil, err
	}
	var definition metav1.PartialObjectMetadata
	definition.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"})
	if err := p.Client.Get(ctx, client.ObjectKey{Name: mapping.Resource.GroupResource().String()}, &definition); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	versions := cmp.Or(definition.Labels["cluster.x-k8s.io/v1beta2"], definition.Labels["cluster.x-k8s.io/v1beta1"])
	if versions == "" {
		return refuse("%s is no kind of a Cluster API provider", ref.GroupKind())
	}
	template := new(unstructured.Unstructured)
	template.SetGroupVersionKind(ref.GroupKind().WithVersion(versions[strings.LastIndex(versions, "_")+1:]))
	err = p.Client.Get(ctx, client.ObjectKey{Namespace: p.plane.Namespace, Name: ref.Name}, template)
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
	// As Cluster API does for a MachineDeployment's, so that it moves and goes with the Cluster.
	if !slices.ContainsFunc(template.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.UID == p.cluster.UID }) {
		owned := template.DeepCopy()
		owned.SetOwnerReferences(append(owned.GetOwnerReferences(), contract.OwnerRef(p.cluster)))
		err = p.Client.Patch(ctx, owned, client.MergeFromWithOptions(template, client.MergeFromWithOptimisticLock{}))
	}
	return template, err
}

// release takes a server out of etcd, and only then lets its host go.
func (p *pass) release(ctx context.Context, machine *clusterv1.Machine) error {
	if p.state.founded {
		server, _ := p.serverOf(machine)
		dropped, err := p.dropped(ctx, machine)
		if err != nil {
			return err
		} else if err := p.workload.Remove(ctx, adminapi.Removal{Token: workload.TokenID(machine.Name), Name: cmp.Or(server.Name, machine.Status.NodeRef.Name), Dropped: dropped}); err != nil {
			return err
		}
	}
	return p.unhook(ctx, machine)
}

func (p *pass) unhook(ctx context.Context, machine *clusterv1.Machine) error {
	before := machine.DeepCopy()
	if delete(machine.Annotations, hook); len(machine.Annotations) == len(before.Annotations) {
		return nil
	}
	return client.IgnoreNotFound(p.Client.Patch(ctx, machine, client.MergeFrom(before)))
}
