package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
)

// Cluster holds the connections to one cluster.
type Cluster struct {
	api      kubernetes.Interface
	metadata metadata.Interface
	client   client.Client
	manager  *ssa.ResourceManager
	helm     helm.Helm
}

// Connect prepares the connections. It sends no request.
func Connect(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	c := &Cluster{helm: helm.Helm{Config: config}}
	var errs [3]error
	c.api, errs[0] = kubernetes.NewForConfig(config)
	c.metadata, errs[1] = metadata.NewForConfig(config)
	// Discovery takes no context, and must not hold up a reload for ever.
	limited := rest.CopyConfig(config)
	limited.Timeout = requestTimeout
	c.client, errs[2] = client.New(limited, client.Options{Scheme: runtime.NewScheme()})
	c.manager = ssa.NewResourceManager(c.client, nil, ssa.Owner{Field: FieldManager})
	return c, errors.Join(errs[:]...)
}

// Ref names an object. Its JSON is stored in the cluster, and part of `keelson stack`.
type Ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/") }

func (r Ref) groupKind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

func compareKinds(a, b schema.GroupKind) int {
	switch {
	case ssa.IsLessThan(a, b):
		return -1
	case ssa.IsLessThan(b, a):
		return 1
	}
	return 0
}

// target is an object in the form in which it is sent to the API server.
type target struct {
	manifest.Object
	ref      Ref
	resource schema.GroupVersionResource
	// err is set if the cluster does not know the kind. The ref then has a namespace, which it may not need.
	err error
}

// targets returns a unit's objects in the order of applying: each object follows the objects that it may depend on.
func (c *Cluster) targets(unit Unit, objects []manifest.Object) []target {
	targets := make([]target, len(objects))
	unknown := map[schema.GroupVersionKind]error{} // each costs a round of discovery
	for i, object := range objects {
		t, kind := target{Object: object.Copy()}, object.GroupVersionKind()
		t.SetLabels(labels.Merge(t.GetLabels(), labels.Set{Label: labelOf(unit.Name)}))
		t.SetNamespace(cmp.Or(t.GetNamespace(), unit.namespace()))
		// Drop the fields that `kubectl get -o yaml` adds.
		for _, field := range []string{"resourceVersion", "uid", "managedFields", "creationTimestamp", "generation"} {
			unstructured.RemoveNestedField(t.Object.Object, "metadata", field)
		}
		if t.err = unknown[kind]; t.err == nil {
			mapping, err := c.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
			if meta.IsNoMatchError(err) {
				err = fmt.Errorf("the cluster has no such kind in %s; correct it, or install its CRD", kind.GroupVersion())
			} else if err == nil {
				if t.resource = mapping.Resource; mapping.Scope.Name() == meta.RESTScopeNameRoot {
					t.SetNamespace("")
				}
			}
			t.err, unknown[kind] = err, err
		}
		t.ref = Ref{kind.Group, kind.Kind, t.GetNamespace(), t.GetName()}
		targets[i] = t
	}
	slices.SortStableFunc(targets, func(a, b target) int { return compareKinds(a.ref.groupKind(), b.ref.groupKind()) })
	return targets
}

// sendable converts an object so that removing a key from the manifest also removes the key from the live object.
func (t target) sendable() *unstructured.Unstructured {
	object := t.DeepCopy()
	manifest.DropGathered(object)
	// Only a Secret's stringData needs the conversion. For other objects it would drop a misspelt field that the API server should
	// refuse.
	if _, has := object.Object["stringData"]; has && t.ref.groupKind() == (schema.GroupKind{Kind: "Secret"}) {
		normal := object.DeepCopy()
		if normalize.Unstructured(normal) == nil {
			if delete(object.Object, "stringData"); normal.Object["data"] != nil {
				object.Object["data"] = normal.Object["data"]
			}
		}
	}
	return object
}

// sending says how to apply a target.
type sending struct {
	// object is nil if the target is a Job that has run, and must not be made again.
	object *unstructured.Unstructured
	// keepAdditions keeps the fields that kubectl has added. replace deletes an immutable object and makes it again.
	keepAdditions, replace bool
	// note is what the engine remembers once the target is applied.
	note Note
}

// prepare works out how to apply a target. before is the object as it was last applied, if the engine knows that.
func (c *Cluster) prepare(ctx context.Context, t target, before *unstructured.Unstructured, note Note, ofChart bool) (sending, error) {
	if t.err != nil {
		return sending{}, t.err
	}
	live := new(unstructured.Unstructured)
	live.SetGroupVersionKind(t.GroupVersionKind())
	if err := c.client.Get(ctx, client.ObjectKeyFromObject(t.Unstructured), live); apierrors.IsNotFound(err) {
		live = nil
	} else if err != nil {
		return sending{}, err
	}
	return plan(t, live, before, note, ofChart), nil
}

// plan makes the decision for prepare. live is nil if the object does not exist.
func plan(t target, live, before *unstructured.Unstructured, note Note, ofChart bool) sending {
	how, once := sending{object: t.sendable(), note: Note{Ref: t.ref}}, runsOnce(t.Unstructured)
	if once {
		how.note.Ran = digestOf(t.Object.Object["spec"])
	}
	if once && (live == nil || live.GetDeletionTimestamp() != nil) && hasRun(t.Unstructured, note, ofChart) {
		how.object, how.note.Ended, how.note.Failure = nil, note.Ended, note.Failure
	} else if live != nil {
		how.note.Yielded, how.keepAdditions = yield(how.object, live, before, note.Yielded)
		if ended, failure := endOf(live); once && ended && note.Ran != "" && note.Ran != how.note.Ran {
			how.replace = true
		} else if once {
			how.note.Ended, how.note.Failure = ended, failure
		}
	}
	return how
}

// apply reports whether it changed anything. It undoes what kubectl has changed or added. The exceptions are kubectl scale, label,
// annotate and rollout, where they touch no field that the object sets.
func (c *Cluster) apply(ctx context.Context, t target, how sending) (ssa.Action, error) {
	if t.err != nil {
		return "", t.err
	}
	var byHand []ssa.FieldManager
	for _, name := range []string{"kubectl-edit", "kubectl-patch", "kubectl-set", "kubectl-replace", "kubectl-client-side-apply"} {
		byHand = append(byHand, ssa.FieldManager{Name: name, ExactMatch: true, OperationType: metav1.ManagedFieldsOperationUpdate})
	}
	options := ssa.ApplyOptions{Cleanup: ssa.ApplyCleanupOptions{FieldManagers: byHand}}
	// A manifest that only labels a Namespace must not remove all that others have set on the Namespace.
	if manifest.HoldsData(t.ref.groupKind()) || t.ref.Kind == "Node" || t.ref.Kind == "ServiceAccount" || how.keepAdditions {
		options = ssa.ApplyOptions{}
	}
	options.Force = how.replace
	change, err := c.manager.Apply(ctx, how.object, options)
	// Most fields of a StorageClass are immutable, and no existing volume depends on the class.
	if t.ref.Kind == "StorageClass" && apierrors.IsInvalid(err) && (strings.Contains(err.Error(), "are forbidden") || strings.Contains(err.Error(), "immutable")) {
		options.Force = true
		change, err = c.manager.Apply(ctx, how.object, options)
	}
	if err != nil {
		return "", err
	}
	return change.Action, nil
}

// get returns an object in any version.
func (c *Cluster) get(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	mapping, err := c.client.RESTMapper().RESTMapping(ref.groupKind())
	if err != nil {
		return nil, err
	}
	live := new(unstructured.Unstructured)
	live.SetGroupVersionKind(mapping.GroupVersionKind)
	return live, c.client.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, live)
}

// vacant fails if somebody else has made one of a stack's objects. CRDs do not count, because they are meant to be shared.
func (c *Cluster) vacant(ctx context.Context, unit string, targets []target, owners claims) error {
	for _, t := range targets {
		if t.err != nil || manifest.IsDefinition(t.ref.groupKind()) {
			continue
		}
		live, err := c.get(ctx, t.ref)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		} else if owners[t.ref] != unit || err == nil && live.GetLabels()[Label] != labelOf(unit) {
			return fmt.Errorf("it is not installed, since the cluster has a %s of its own; add %s to disable, or delete that", t.ref, unit)
		}
	}
	return nil
}

// look returns an object's version, and says what the object still waits for or why it has failed. It records the end of a Job.
func (c *Cluster) look(ctx context.Context, t target, note *Note) (version, waiting string, err error) {
	live := new(unstructured.Unstructured)
	live.SetGroupVersionKind(t.GroupVersionKind())
	if err := c.client.Get(ctx, client.ObjectKeyFromObject(t.Unstructured), live); err != nil {
		if apierrors.IsNotFound(err) && hasRun(t.Unstructured, *note, false) {
			return "", "", nil
		}
		return "", "", err
	}
	if note.Ran != "" {
		note.Ended, note.Failure = endOf(live)
	}
	switch result, unreadable := status.Compute(live); {
	case unreadable != nil, result.Status == status.CurrentStatus:
	case result.Status == status.FailedStatus:
		err = errors.New(result.Message)
	default:
		waiting = result.Message
	}
	return live.GetResourceVersion(), waiting, err
}

// Apply applies one stack's objects at once. It records no object and deletes none.
func (c *Cluster) Apply(ctx context.Context, stack render.Stack) error {
	for _, t := range c.targets(Unit{Stack: stack}, stack.Objects) {
		if _, err := c.apply(ctx, t, sending{object: t.sendable()}); err != nil {
			return fmt.Errorf("%s: %w", t, err)
		}
	}
	return nil
}
