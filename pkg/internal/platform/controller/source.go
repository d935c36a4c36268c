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

func (s Source) watch(ctx context.Context, changed chan<- struct{}) {
	notify := func(any) { wake(changed) }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(s.Client, s.Resource, metav1.NamespaceAll, func(o *metav1.ListOptions) {
			o.LabelSelector, o.FieldSelector = s.Labels, s.Fields
		}),
		ObjectType: s.Example,
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, now any) { notify(now) }},
	})
	informer.RunWithContext(ctx)
}
