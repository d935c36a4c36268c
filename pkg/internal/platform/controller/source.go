package controller

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Source is a Kubernetes resource whose changes start a reconcile run.
type Source struct {
	Client   cache.Getter
	Resource string
	Example  runtime.Object
	// Labels and Fields are selectors.
	Labels, Fields string
}

// inform returns an informer that calls changed at every event. trim reduces an object to what is kept in memory.
func (s Source) inform(changed func(), trim cache.TransformFunc) (cache.Store, cache.Controller) {
	notify := func(any) { changed() }
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(s.Client, s.Resource, metav1.NamespaceAll, func(o *metav1.ListOptions) {
			o.LabelSelector, o.FieldSelector = s.Labels, s.Fields
		}),
		ObjectType: s.Example, Transform: trim,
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
