package checkup

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// Timeout bounds the reading of a snapshot.
const Timeout = 30 * time.Second

// Snapshot is all that a verdict is made from.
type Snapshot struct {
	Nodes        []*corev1.Node
	Pods         []*corev1.Pod
	Deployments  []*appsv1.Deployment
	StatefulSets []*appsv1.StatefulSet
	DaemonSets   []*appsv1.DaemonSet
	// ReplicaSets lacks those of Deployments, and Services has only the LoadBalancers.
	ReplicaSets []*appsv1.ReplicaSet
	Jobs        []*batchv1.Job
	CronJobs    []*batchv1.CronJob
	Services    []*corev1.Service
	Claims      []*corev1.PersistentVolumeClaim
	Volumes     []*corev1.PersistentVolume
	// Warnings returns the warning events about an object, the latest first. It is called only for an object that needs explaining.
	Warnings func(metav1.Object) []*corev1.Event

	Own Own
	// Unseen names the resources that the caller may not list. Failure is any other failure of the API.
	Unseen  []string
	Failure error
}

// Own is the report of the server that the caller runs on, if any. It is newer than the one on its Node, and is there when the API is not.
type Own struct {
	Node   string
	Report health.Report
}

// Look reads a snapshot and judges it.
func Look(ctx context.Context, api kubernetes.Interface, own Own) Verdict {
	limit := Timeout
	if slices.ContainsFunc(own.Report.Problems, func(p health.Reported) bool { return p.Code == health.CodeNoQuorum }) {
		limit = time.Second // no answer is to be expected
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	s := read(ctx, api)
	s.Own = own
	return Judge(s, time.Now())
}

// reader lists resources at the same time.
type reader struct {
	ctx     context.Context
	running sync.WaitGroup

	mu      sync.Mutex
	unseen  []string
	failure error
}

func (r *reader) note(resource string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if apierrors.IsForbidden(err) {
		r.unseen = append(r.unseen, resource)
	} else {
		r.failure = cmp.Or(r.failure, err)
	}
}

// list reads a resource in pages, and keeps a copy of each object without its largest part.
func list[T any, List runtime.Object](r *reader, resource string, into *[]*T, get func(context.Context, metav1.ListOptions) (List, error), options metav1.ListOptions) {
	r.running.Go(func() {
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return get(ctx, options)
		})
		r.note(resource, pages.EachListItemWithAlloc(r.ctx, options, func(object runtime.Object) error {
			object.(metav1.Object).SetManagedFields(nil)
			*into = append(*into, any(object).(*T))
			return nil
		}))
	})
}

func read(ctx context.Context, api kubernetes.Interface) (s Snapshot) {
	r, core, apps, all := &reader{ctx: ctx}, api.CoreV1(), api.AppsV1(), metav1.ListOptions{}
	list(r, "nodes", &s.Nodes, core.Nodes().List, all)
	list(r, "pods", &s.Pods, core.Pods("").List, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded"})
	list(r, "deployments", &s.Deployments, apps.Deployments("").List, all)
	list(r, "statefulsets", &s.StatefulSets, apps.StatefulSets("").List, all)
	list(r, "daemonsets", &s.DaemonSets, apps.DaemonSets("").List, all)
	list(r, "replicasets", &s.ReplicaSets, apps.ReplicaSets("").List, metav1.ListOptions{LabelSelector: "!" + appsv1.DefaultDeploymentUniqueLabelKey})
	list(r, "jobs", &s.Jobs, api.BatchV1().Jobs("").List, all)
	list(r, "cronjobs", &s.CronJobs, api.BatchV1().CronJobs("").List, all)
	list(r, "services", &s.Services, core.Services("").List, metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})
	list(r, "persistentvolumeclaims", &s.Claims, core.PersistentVolumeClaims("").List, all)
	list(r, "persistentvolumes", &s.Volumes, core.PersistentVolumes().List, all)
	// The API server may list from its cache while etcd is down.
	r.note("readyz", api.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error())
	r.running.Wait()
	slices.Sort(r.unseen)
	s.Unseen, s.Failure = r.unseen, r.failure

	warnings := sync.OnceValue(func() map[string][]*corev1.Event {
		var events []*corev1.Event
		list(r, "events", &events, core.Events("").List, metav1.ListOptions{FieldSelector: "type=Warning"})
		r.running.Wait() // without them there is just less to say
		slices.SortStableFunc(events, func(a, b *corev1.Event) int { return LastSeen(b).Compare(LastSeen(a)) })
		byUID := map[string][]*corev1.Event{}
		for _, e := range events {
			byUID[string(e.InvolvedObject.UID)] = append(byUID[string(e.InvolvedObject.UID)], e)
		}
		return byUID
	})
	s.Warnings = func(about metav1.Object) []*corev1.Event { return warnings()[string(about.GetUID())] }
	return s
}

// LastSeen returns when an event last happened.
func LastSeen(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}

// warning returns the message of the latest warning about an object, or "". If reasons are given, it must have one of them.
func (s Snapshot) warning(about metav1.Object, reasons ...string) string {
	for _, e := range s.Warnings(about) {
		if len(reasons) == 0 || slices.Contains(reasons, e.Reason) {
			return e.Message
		}
	}
	return ""
}

// sees reports whether the snapshot has all objects of a resource.
func (s Snapshot) sees(resource string) bool {
	return s.Failure == nil && !slices.Contains(s.Unseen, resource)
}
