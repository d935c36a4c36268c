package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// Cache is a copy of a Source's objects that exists only while a Loop needs it. T is the type of Source.Example. Only one
// goroutine may use a Cache, and its owner must call Stop.
type Cache[T any] struct {
	Source Source
	// Changed is notified of every change, from the first List until Stop.
	Changed *Signal
	// Trim, if set, reduces an object to the fields that are needed. It must keep the object's name and namespace.
	Trim func(T) T

	store    cache.Store
	informer cache.Controller
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// List returns the objects, which the caller must not change. The first call starts the watch, which outlasts ctx.
func (c *Cache[T]) List(ctx context.Context) ([]T, error) {
	if c.store == nil {
		c.store, c.informer = c.Source.inform(c.Changed.Notify, func(object any) (any, error) {
			if typed, is := object.(T); is && c.Trim != nil {
				return c.Trim(typed), nil
			}
			return object, nil
		})
		life, cancel := context.WithCancel(context.WithoutCancel(ctx))
		c.cancel = cancel
		c.running.Go(func() { c.informer.RunWithContext(life) })
	}
	if err := wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) { return c.informer.HasSynced(), nil }); err != nil {
		return nil, fmt.Errorf("list %s: %w", c.Source.Resource, err)
	}
	var objects []T
	for _, object := range c.store.List() {
		objects = append(objects, object.(T))
	}
	return objects, nil
}

// ListIf is List while the objects are needed, and Stop while they are not.
func (c *Cache[T]) ListIf(ctx context.Context, needed bool) ([]T, error) {
	if !needed {
		c.Stop()
		return nil, nil
	}
	return c.List(ctx)
}

// Stop ends the watch and drops the objects.
func (c *Cache[T]) Stop() {
	if c.store != nil {
		c.cancel()
		c.running.Wait()
		c.store, c.informer = nil, nil
	}
}
