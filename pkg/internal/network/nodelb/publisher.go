package nodelb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/manifests"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/kubeevent"
)

// maxClearings is how often another controller may clear a Service's addresses before the Service is left to it.
const maxClearings = 3

type publisher struct {
	api    kubernetes.Interface
	policy Policy
	events kubeevent.Recorder

	// Only balancers is kept while the cluster has no Service for us.
	balancers, services *controller.Cache[*corev1.Service]
	nodes               *controller.Cache[*corev1.Node]
	endpoints           *controller.Cache[*discoveryv1.EndpointSlice]

	// given holds, for each Service whose addresses we have written, its version just before that. cleared holds the later versions
	// in which those addresses were gone.
	given   map[types.UID]string
	cleared map[types.UID]sets.Set[string]
	// guarded says whether the admission policy exists. It is nil while that is not known.
	guarded *bool
	// busy is set if the last round had a verdict, and due is when its warnings are to be repeated.
	busy bool
	due  time.Time
}

// Publish keeps the status of LoadBalancer Services until ctx ends. One server at a time runs it.
func Publish(ctx context.Context, api kubernetes.Interface, policy Policy, report func(name string, err error)) {
	changed, core := new(controller.Signal), api.CoreV1().RESTClient()
	p := &publisher{
		api: api, policy: policy, events: kubeevent.Recorder{API: api, Component: manager},
		given: map[types.UID]string{}, cleared: map[types.UID]sets.Set[string]{},
		balancers: loadBalancers(api, changed),
		services:  &controller.Cache[*corev1.Service]{Changed: changed, Source: controller.Source{Client: core, Resource: "services", Example: new(corev1.Service)}},
		nodes: &controller.Cache[*corev1.Node]{
			Changed: changed, Source: controller.Source{Client: core, Resource: "nodes", Example: new(corev1.Node)},
			Trim: func(node *corev1.Node) *corev1.Node {
				node.ManagedFields, node.Status = nil, corev1.NodeStatus{Addresses: node.Status.Addresses, Conditions: node.Status.Conditions}
				return node
			},
		},
		endpoints: &controller.Cache[*discoveryv1.EndpointSlice]{
			Changed: changed, Source: controller.Source{Client: api.DiscoveryV1().RESTClient(), Resource: "endpointslices", Example: new(discoveryv1.EndpointSlice)},
		},
	}
	defer func() { p.balancers.Stop(); p.services.Stop(); p.nodes.Stop(); p.endpoints.Stop() }()
	controller.Run(ctx, report, controller.Loop{Name: "load balancer", Signals: []*controller.Signal{changed}, Due: func() time.Time { return p.due }, Sync: p.sync})
}

func (p *publisher) sync(ctx context.Context) error {
	p.due = time.Time{}
	in, err := p.read(ctx)
	if err != nil {
		return err
	}
	verdicts := decide(in)
	p.busy = len(verdicts) > 0
	// A failure here holds nothing up: an address must still be taken away from a Service that is in a host's way.
	errs := []error{p.guard(ctx, slices.ContainsFunc(verdicts, func(v verdict) bool { return len(v.addresses) > 0 && !onHostPorts(v.service) }))}
	for _, v := range verdicts {
		if status := v.status(); !equality.Semantic.DeepEqual(status, v.service.Status) {
			update := v.service.DeepCopy()
			update.Status = status
			_, err := p.api.CoreV1().Services(update.Namespace).UpdateStatus(ctx, update, metav1.UpdateOptions{FieldManager: manager})
			switch {
			case err == nil && len(v.addresses) > 0:
				p.given[update.UID] = update.ResourceVersion
			case err == nil:
				delete(p.given, update.UID)
			case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err): // after those, the watch brings another round
				errs = append(errs, fmt.Errorf("write the status of the Service %s: %w", nameOf(update), err))
			}
		}
		if v.warning != "" {
			errs = append(errs, p.events.Warn(ctx, "v1", "Service", v.service, v.reason, v.warning))
			p.due = time.Now().Add(kubeevent.RepeatAfter)
		}
	}
	return errors.Join(errs...)
}

func (p *publisher) read(ctx context.Context) (state, error) {
	in := state{policy: p.policy, podsOn: map[string]sets.Set[string]{}, contested: sets.New[types.UID]()}
	balancers, err := p.balancers.List(ctx)
	if err != nil {
		return in, err
	}
	// One more round follows the last verdict, for a Service that has changed its type and still has our condition.
	needed := p.busy || slices.ContainsFunc(balancers, func(s *corev1.Service) bool { return p.policy.handles(s) || conditionOf(s).Type != "" })
	var errs [3]error
	var endpoints []*discoveryv1.EndpointSlice
	in.services, errs[0] = p.services.ListIf(ctx, needed)
	in.nodes, errs[1] = p.nodes.ListIf(ctx, needed)
	endpoints, errs[2] = p.endpoints.ListIf(ctx, slices.ContainsFunc(in.services, func(s *corev1.Service) bool { return p.policy.handles(s) && needsPods(s) }))
	for _, slice := range endpoints {
		service := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		for _, e := range slice.Endpoints {
			if e.NodeName != nil && (e.Conditions.Ready == nil || *e.Conditions.Ready) {
				in.podsOn[service] = in.podsOn[service].Union(sets.New(*e.NodeName))
			}
		}
	}
	present := sets.New[types.UID]()
	for _, s := range in.services {
		present.Insert(s.UID)
		if before, given := p.given[s.UID]; given && before != s.ResourceVersion && p.policy.handles(s) && len(shown(s)) == 0 {
			p.cleared[s.UID] = p.cleared[s.UID].Union(sets.New(s.ResourceVersion))
		}
		if len(p.cleared[s.UID]) >= maxClearings {
			in.contested.Insert(s.UID)
		}
	}
	maps.DeleteFunc(p.given, func(uid types.UID, _ string) bool { return !present.Has(uid) })
	maps.DeleteFunc(p.cleared, func(uid types.UID, _ sets.Set[string]) bool { return !present.Has(uid) })
	return in, errors.Join(errs[:]...)
}

// guard has the admission policy exist only while a Service is served, because a policy costs the API server memory.
func (p *publisher) guard(ctx context.Context, wanted bool) error {
	if p.guarded != nil && *p.guarded == wanted {
		return nil
	}
	for _, resource := range []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"} {
		request := p.api.AdmissionregistrationV1().RESTClient().Delete()
		if wanted {
			text, err := manifests.FS.ReadFile("load-balancer/" + resource + ".yaml")
			if err != nil {
				return err
			}
			request = p.api.AdmissionregistrationV1().RESTClient().Patch(types.ApplyPatchType).Param("fieldManager", manager).Param("force", "true").Body(text)
		}
		if err := request.Resource(resource).Name(manager).Do(ctx).Error(); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("keep the admission policy %s: %w", manager, err)
		}
	}
	p.guarded = &wanted
	return nil
}
