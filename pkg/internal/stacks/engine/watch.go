package engine

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// watcher collects what has changed in the cluster between two rounds.
type watcher struct {
	client metadata.Interface
	// changed is notified when there is something to take.
	changed controller.Signal
	running sync.WaitGroup
	stops   map[schema.GroupVersionResource]context.CancelFunc

	mu sync.Mutex
	// objects holds the changed objects. For an object that was only created, the value is its first version.
	objects map[Ref]string
	sources bool
}

func newWatcher(ctx context.Context, client metadata.Interface) *watcher {
	w := &watcher{client: client, stops: map[schema.GroupVersionResource]context.CancelFunc{}, objects: map[Ref]string{}}
	w.watch(ctx, schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, metav1.NamespaceSystem, source.Label, true, func(cache.ObjectName, string) { w.sources = true })
	return w
}

func (w *watcher) take() (objects map[Ref]string, sources bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	objects, sources = w.objects, w.sources
	w.objects, w.sources = map[Ref]string{}, false
	return objects, sources
}

// follow watches the engine's objects of these kinds, and of no others.
func (w *watcher) follow(ctx context.Context, kinds map[schema.GroupVersionResource]schema.GroupKind) {
	for resource, stop := range w.stops {
		if _, wanted := kinds[resource]; !wanted {
			stop()
			delete(w.stops, resource)
		}
	}
	for resource, kind := range kinds {
		if w.stops[resource] == nil {
			ctx, stop := context.WithCancel(ctx)
			w.stops[resource] = stop
			// A Lease changes all the time.
			w.watch(ctx, resource, metav1.NamespaceAll, Label, kind.Kind != "Lease", func(name cache.ObjectName, appearedAs string) {
				w.objects[Ref{kind.Group, kind.Kind, name.Namespace, name.Name}] = appearedAs
			})
		}
	}
}

func (w *watcher) watch(ctx context.Context, resource schema.GroupVersionResource, namespace, label string, updates bool, mark func(cache.ObjectName, string)) {
	informer := metadatainformer.NewFilteredMetadataInformer(w.client, resource, namespace, 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = label }).Informer()
	changed := func(object any, appearedAs string) {
		name, _ := cache.DeletionHandlingObjectToName(object) // it has metadata
		w.mu.Lock()
		defer w.mu.Unlock()
		mark(name, appearedAs)
		w.changed.Notify()
	}
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object, object.(metav1.Object).GetResourceVersion()) },
		DeleteFunc: func(object any) { changed(object, "") },
	}
	if updates {
		handler.UpdateFunc = func(_, now any) { changed(now, "") }
	}
	_, _ = informer.AddEventHandler(handler) // fails only once it has stopped
	w.running.Go(func() { informer.RunWithContext(ctx) })
}
