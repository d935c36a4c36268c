package controller

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
)

// Source is a Kubernetes resource whose changes start a reconcile run.
type Source struct {
	Client   cache.Getter
	Resource string
	Example  runtime.Object
	// Labels and Fields are selectors.
	Labels, Fields string
	// lists, if set, takes the place of all the above but Example.
	lists cache.ListerWatcher
}

// Metadata returns a Source that gets only the metadata of a resource's objects, which may be large.
func Metadata(client metadata.ResourceInterface) Source {
	return Source{Example: new(metav1.PartialObjectMetadata), lists: &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) },
		WatchFuncWithContext: client.Watch,
	}}
}

// inform returns an informer that calls changed at every event. trim reduces an object to what is kept in memory.
func (s Source) inform(changed func(), trim cache.TransformFunc) (cache.Store, cache.Controller) {
	notify := func(any) { changed() }
	if s.lists == nil {
		s.lists = cache.NewFilteredListWatchFromClient(s.Client, s.Resource, metav1.NamespaceAll, func(o *metav1.ListOptions) {
			o.LabelSelector, o.FieldSelector = s.Labels, s.Fields
		})
	}
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: s.lists, ObjectType: s.Example, Transform: trim,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, now any) { notify(now) }},
	})
}

func (s Source) watch(ctx context.Context, changed chan<- struct{}) {
	_, informer := s.inform(func() { wake(changed) }, func(object any) (any, error) {
		if o, is := object.(metav1.Object); is {
			return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), ResourceVersion: o.GetResourceVersion()}}, nil
		}
		return object, nil
	})
	informer.RunWithContext(ctx)
}
