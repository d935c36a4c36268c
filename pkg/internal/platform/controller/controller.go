// Package controller runs a controller: a function that looks at everything, whenever something that it watches changes.
package controller

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

const (
	retryAfter = 3 * time.Second
	// rest bounds the work that a stream of changes can cause.
	rest    = 200 * time.Millisecond
	timeout = 2 * time.Minute
)

// Loop is one controller. Each round of Sync looks at everything, so a missed event costs nothing.
type Loop struct {
	Name    string
	Sources []Source
	// Every, if it is set, starts a round this long after the last, for what cannot be watched.
	Every time.Duration
	Sync  func(context.Context) error
}

// Source is what starts a round when it changes.
type Source struct {
	Client   cache.Getter
	Resource string
	Example  runtime.Object
	// Labels and Fields are selectors.
	Labels, Fields string
}

// Run runs loops side by side until ctx ends, and tells report how each round has gone.
func Run(ctx context.Context, report func(name string, err error), loops ...Loop) {
	var running sync.WaitGroup
	for _, l := range loops {
		changed := make(chan struct{}, 1)
		for _, s := range l.Sources {
			running.Go(func() { s.watch(ctx, changed) })
		}
		running.Go(func() { l.repeat(ctx, changed, report) })
	}
	running.Wait()
}

func (l Loop) repeat(ctx context.Context, changed <-chan struct{}, report func(string, error)) {
	defer report(l.Name, nil) // its failures are the next leader's
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, timeout)
		err := l.Sync(round)
		cancel()
		if ctx.Err() != nil {
			return
		}
		report(l.Name, err)
		var retry <-chan time.Time
		if err != nil {
			retry = time.After(retryAfter)
		} else if l.Every > 0 {
			retry = time.After(l.Every)
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-changed:
			time.Sleep(rest)
		}
	}
}

func (s Source) watch(ctx context.Context, changed chan<- struct{}) {
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	_, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(s.Client, s.Resource, metav1.NamespaceAll, func(o *metav1.ListOptions) {
			o.LabelSelector, o.FieldSelector = s.Labels, s.Fields
		}),
		ObjectType: s.Example,
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, now any) { notify(now) }},
	})
	controller.RunWithContext(ctx)
}
