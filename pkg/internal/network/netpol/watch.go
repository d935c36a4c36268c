package netpol

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// watcher watches the cluster. Until a policy exists it watches only policies, so a cluster without policies does not send every pod
// to every node.
type watcher struct {
	policies, pods, namespaces *source
	// changed holds a value if anything has changed since the last value was received.
	changed chan struct{}
	running sync.WaitGroup
}

func newWatcher(client kubernetes.Interface) (*watcher, error) {
	w := &watcher{
		policies:   newSource("network policies", client, client.NetworkingV1().NetworkPolicies(metav1.NamespaceAll), new(networkingv1.NetworkPolicy)),
		pods:       newSource("pods", client, client.CoreV1().Pods(metav1.NamespaceAll), new(corev1.Pod)),
		namespaces: newSource("namespaces", client, client.CoreV1().Namespaces(), new(corev1.Namespace)),
		changed:    make(chan struct{}, 1),
	}
	for _, s := range []*source{w.policies, w.pods, w.namespaces} {
		_, err := s.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { w.notify() },
			DeleteFunc: func(any) { w.notify() },
			UpdateFunc: func(before, after any) {
				if !samePod(before, after) {
					w.notify()
				}
			},
		})
		if err := errors.Join(err, s.SetTransform(trim)); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// samePod detects the most common event: a change in a pod's status that affects no policy.
func samePod(before, after any) bool {
	a, isPod := before.(*pod)
	b, _ := after.(*pod)
	if !isPod || b == nil {
		return false
	}
	renumbered := *a
	renumbered.ResourceVersion = b.ResourceVersion
	return reflect.DeepEqual(&renumbered, b)
}

func (w *watcher) notify() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *watcher) start(ctx context.Context) { w.follow(ctx, w.policies) }

// wait returns once the context of start has ended and nothing runs any more.
func (w *watcher) wait() { w.running.Wait() }

func (w *watcher) follow(ctx context.Context, s *source) {
	if s.started {
		return
	}
	s.started = true
	w.running.Go(func() { s.RunWithContext(ctx) })
	w.running.Go(func() {
		// Notify once after the first list, because an empty list causes no event.
		select {
		case <-s.HasSyncedChecker().Done():
			w.notify()
		case <-ctx.Done():
		}
	})
}

// current returns an error if the copy of the cluster has fallen behind.
func (w *watcher) current(now time.Time) error {
	return cmp.Or(w.policies.current(now), w.pods.current(now), w.namespaces.current(now))
}

// ready returns an error that says what snapshot is still waiting for, or nil.
func (w *watcher) ready(ctx context.Context) error {
	if err := w.policies.ready(); err != nil || len(w.policies.GetStore().ListKeys()) == 0 {
		return err
	}
	return w.podsReady(ctx)
}

func (w *watcher) podsReady(ctx context.Context) error {
	w.follow(ctx, w.pods)
	w.follow(ctx, w.namespaces)
	return errors.Join(w.pods.ready(), w.namespaces.ready())
}

// snapshot returns the copy of the cluster. It never returns a partial list of pods, because the missing pods would be cut off.
func (w *watcher) snapshot(ctx context.Context) (cluster, error) {
	if err := w.policies.ready(); err != nil {
		return cluster{}, err
	}
	policies := list[*networkingv1.NetworkPolicy](w.policies)
	if len(policies) == 0 {
		return cluster{}, nil
	}
	if err := w.podsReady(ctx); err != nil {
		return cluster{}, err
	}
	return cluster{policies: policies, pods: list[*pod](w.pods), namespaces: list[*namespace](w.namespaces)}, nil
}

func list[T any](s *source) []T {
	var all []T
	for _, object := range s.GetStore().List() {
		all = append(all, object.(T))
	}
	return all
}
