// Package stack puts rendered stacks into a cluster by server-side apply, and takes disabled ones out.
// It deletes only objects that carry its label.
package stack

import (
	"bytes"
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
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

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
	for _, file := range slices.Sorted(maps.Keys(stack.Files)) {
		objects, err := decode(stack.Files[file])
		if err != nil {
			return fmt.Errorf("stack %s, %s: %w", stack.Name, file, err)
		}
		for _, object := range objects {
			if err := a.applyObject(ctx, stack, object); err != nil {
				return fmt.Errorf("stack %s, %s, %s %s: %w", stack.Name, file, object.GetKind(), object.GetName(), err)
			}
		}
	}
	return nil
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
