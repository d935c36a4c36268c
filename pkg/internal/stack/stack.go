// Package stack puts rendered stacks into a cluster by server-side apply, and takes disabled ones out.
// It deletes only objects that carry its label.
package stack

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/cache"

	"keelson.dev/keelson/pkg/internal/render"
)

const (
	// Label names the stack that an object belongs to.
	Label = "keelson.dev/stack"
	// FieldManager is the name under which the node applies objects.
	FieldManager = "keelson"
)

// Applier applies stacks to one cluster.
type Applier struct {
	client dynamic.Interface
	mapper *restmapper.DeferredDiscoveryRESTMapper
}

// NewApplier prepares clients and sends nothing yet.
func NewApplier(config *rest.Config) (*Applier, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	kinds, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Applier{client: client, mapper: restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(kinds))}, nil
}

// Apply makes the cluster hold the stack's objects or, if it is disabled, none of them.
func (a *Applier) Apply(ctx context.Context, stack render.Stack) error {
	done := map[string]bool{}
	each := func(source string, manifest []byte) error {
		objects, err := decode(manifest)
		if err != nil {
			return fmt.Errorf("stack %s, %s: %w", stack.Name, source, err)
		}
		for _, object := range objects {
			id := fmt.Sprint(object.GroupVersionKind().GroupKind(), " ", cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), " ", object.GetName())
			if stack.Disabled && done[id] {
				continue
			}
			done[id] = true
			if err := a.applyObject(ctx, stack, object); err != nil {
				return fmt.Errorf("stack %s, %s, %s %s: %w", stack.Name, source, object.GetKind(), object.GetName(), err)
			}
		}
		return nil
	}
	for _, file := range slices.Sorted(maps.Keys(stack.Files)) {
		if err := each(file, stack.Files[file]); err != nil {
			return err
		}
	}
	stack.Disabled = true
	for _, manifest := range stack.Retired {
		if err := each("what it no longer has", manifest); err != nil {
			return err
		}
	}
	return nil
}

// Sources returns, for each kind that a stack has, a way to list and watch the stack's objects of it.
func (a *Applier) Sources(stack render.Stack) ([]cache.ListerWatcher, error) {
	byResource := map[schema.GroupVersionResource]cache.ListerWatcher{}
	for _, manifest := range stack.Files {
		objects, err := decode(manifest)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			kind := object.GroupVersionKind()
			mapping, err := a.mapper.RESTMapping(kind.GroupKind(), kind.Version)
			if err != nil {
				a.mapper.Reset()
				return nil, err
			}
			client, own := a.client.Resource(mapping.Resource), Label+"="+stack.Name
			byResource[mapping.Resource] = &cache.ListWatch{
				ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
					options.LabelSelector = own
					return client.List(ctx, options)
				},
				WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
					options.LabelSelector = own
					return client.Watch(ctx, options)
				},
			}
		}
	}
	return slices.Collect(maps.Values(byResource)), nil
}

func decode(manifest []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096)
	for {
		var fields map[string]any
		if err := decoder.Decode(&fields); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(fields) > 0 {
			objects = append(objects, &unstructured.Unstructured{Object: fields})
		}
	}
}

func (a *Applier) applyObject(ctx context.Context, stack render.Stack, object *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	mapping, err := a.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) && stack.Disabled {
		return nil
	} else if err != nil {
		a.mapper.Reset() // the kind may be there by the next attempt
		return err
	}
	var client dynamic.ResourceInterface = a.client.Resource(mapping.Resource)
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		if object.GetNamespace() == "" {
			object.SetNamespace(metav1.NamespaceDefault)
		}
		client = a.client.Resource(mapping.Resource).Namespace(object.GetNamespace())
	}

	if !stack.Disabled {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{Label: stack.Name}))
		_, err := client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: FieldManager, Force: true})
		return err
	}
	// People disable a stack in order to install their own, often under the same names.
	live, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
	if err == nil && live.GetLabels()[Label] == stack.Name {
		err = client.Delete(ctx, object.GetName(), *metav1.NewPreconditionDeleteOptions(string(live.GetUID())))
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
