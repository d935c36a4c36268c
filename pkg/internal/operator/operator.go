// Package operator runs the controllers that look after a cluster, on one server at a time. It approves kubelets'
// serving certificates and keeps the profile's objects in place.
package operator

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"keelson.dev/keelson/pkg/internal/registry"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/stack"
)

// Lease is the name of the Lease in kube-system that the leader holds.
const Lease = "keelson-operator"

// Operator is one server's candidate.
type Operator struct {
	Node     string
	API      kubernetes.Interface
	Registry *registry.Registry
	Stacks   *stack.Applier
	// Objects is the profile's stack.
	Objects              render.Stack
	DisableDefaultTokens bool
	// Report is told how each round of a job has gone.
	Report func(job string, err error)
	Logf   func(format string, args ...any)
}

// job is one controller. Each round of sync looks at everything, so a missed event costs nothing.
type job struct {
	name string
	// sources returns what is to start a round when it changes.
	sources func() ([]source, error)
	sync    func(context.Context) error
}

type source struct {
	cache.ListerWatcher
	example runtime.Object
}

// Run stands for election until ctx ends. It does not resign, so that a reload keeps the lead.
func (o *Operator) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, logr.Discard())
	for ctx.Err() == nil {
		var leading sync.WaitGroup
		led := make(chan context.Context, 1)
		term, end := context.WithCancel(ctx)
		leading.Go(func() {
			select {
			case <-term.Done():
			case <-led:
				o.lead(term)
			}
		})
		leaderelection.RunOrDie(term, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: Lease},
				Client:    o.API.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: o.Node},
			},
			LeaseDuration: 20 * time.Second, RenewDeadline: 15 * time.Second, RetryPeriod: 5 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(ctx context.Context) { led <- ctx }, OnStoppedLeading: end},
		})
		end()
		leading.Wait()
	}
}

func (o *Operator) lead(ctx context.Context) {
	var jobs sync.WaitGroup
	for _, j := range []job{o.certificates(), o.objects(), o.accounts()} {
		jobs.Go(func() { o.repeat(ctx, j) })
	}
	jobs.Wait()
}

func (o *Operator) repeat(ctx context.Context, j job) {
	const (
		retryAfter = 3 * time.Second
		// Bounds the work that a stream of changes can cause.
		rest    = 200 * time.Millisecond
		timeout = 2 * time.Minute
	)
	defer o.Report(j.name, nil) // its failures are the next leader's
	var watching sync.WaitGroup
	defer watching.Wait()
	changed := make(chan struct{}, 1)
	for watched := false; ctx.Err() == nil; {
		round, cancel := context.WithTimeout(ctx, timeout)
		err := j.sync(round)
		cancel()
		// After a round, since that may be what makes a kind known.
		if !watched && err == nil {
			var sources []source
			sources, err = j.sources()
			for _, s := range sources {
				watching.Go(func() { watch(ctx, s, changed) })
			}
			watched = err == nil
		}
		if ctx.Err() != nil {
			return
		}
		o.Report(j.name, err)
		var retry <-chan time.Time
		if err != nil {
			retry = time.After(retryAfter)
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-changed:
			time.Sleep(rest)
		}
	}
}

func watch(ctx context.Context, s source, changed chan<- struct{}) {
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	_, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: s.ListerWatcher, ObjectType: s.example,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, now any) { notify(now) }},
	})
	controller.RunWithContext(ctx)
}
