package netpol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// ErrStale is wrapped by a reported error when the rules are in place, but may no longer match the cluster's policies.
var ErrStale = errors.New("the NetworkPolicy rules of this node may be out of date")

// staleAfter is long enough for a watch to move to another API server.
const staleAfter = 10 * time.Second

// source is the informer for one kind of object.
type source struct {
	cache.SharedIndexInformer
	name    string
	started bool

	mu      sync.Mutex
	failure error
	// watches counts the open watches. heard is the last time at which the copy is known to have been current.
	watches int
	heard   time.Time
}

type listWatcher[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// newSource returns a source that tracks its own watches, because an informer retries most failures without reporting them.
func newSource[List runtime.Object](name string, client kubernetes.Interface, api listWatcher[List], example runtime.Object) *source {
	s := &source{name: name}
	s.SharedIndexInformer = cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := api.List(ctx, options)
			s.note(func() {
				if s.failure = err; err == nil {
					s.heard = time.Now()
				}
			})
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			opened, err := api.Watch(ctx, options)
			if s.note(func() { s.failure = err }); err != nil {
				return nil, err
			}
			return s.track(opened), nil
		},
	}, client), example, 0, nil)
	return s
}

func (s *source) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

type trackedWatch struct {
	watch.Interface
	ended func()
}

func (w trackedWatch) Stop() {
	w.ended()
	w.Interface.Stop()
}

func (s *source) track(opened watch.Interface) watch.Interface {
	began := time.Now()
	s.note(func() { s.watches++ })
	return trackedWatch{opened, sync.OnceFunc(func() {
		s.note(func() {
			// A very short watch does not count: if the connection is closed immediately, client-go returns a watch that ends at once.
			if s.watches--; time.Since(began) > time.Second {
				s.heard = time.Now()
			}
		})
	})}
}

// ready returns nil once the objects have been listed.
func (s *source) ready() error {
	if s.HasSynced() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return fmt.Errorf("read the cluster's %s: %w", s.name, s.failure)
	}
	return fmt.Errorf("the API has not yet listed the cluster's %s", s.name)
}

// current returns ErrStale if the objects were listed but are no longer being watched.
func (s *source) current(now time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watches > 0 || s.heard.IsZero() || now.Sub(s.heard) < staleAfter {
		return nil
	}
	return fmt.Errorf("%w: it has had no news of the cluster's %s since %s: %w", ErrStale, s.name, s.heard.UTC().Format(time.RFC3339),
		cmp.Or(s.failure, errors.New("the API does not answer")))
}
