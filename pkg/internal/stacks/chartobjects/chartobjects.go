// Package chartobjects turns k3s's HelmChart and HelmChartConfig objects into sources, which the stack engine then installs like
// any other chart. It acts only on objects in kube-system, because a chart is installed with an administrator's rights.
//
// A release is uninstalled only when its HelmChart is seen to be deleted, for which the HelmChart has a finalizer.
package chartobjects

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/kubeevent"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
	"keelson.dev/keelson/pkg/internal/stacks/helmcharts"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

const (
	group, version = "helm.cattle.io", "v1"
	finalizer      = "keelson.dev/uninstall"
	// holder stands in a source where a server's name and key id would.
	holder = "the cluster"
	// again is the pause between two looks at what is not watched: Secrets, and repositories that have failed.
	again = time.Minute
)

type publisher struct {
	reader
	client          *rest.RESTClient
	objects         dynamic.Interface
	charts, configs *controller.Cache[*unstructured.Unstructured]
	events          kubeevent.Recorder
	disabled        bool
	due             time.Time
}

// Run publishes the cluster's HelmCharts until ctx ends. One server at a time runs it. With the stack disabled, it only takes
// its finalizers off.
func Run(ctx context.Context, config *rest.Config, api kubernetes.Interface, from registryproxy.Source, disabled bool, report func(name string, err error)) {
	const name = "helm charts"
	config = dynamic.ConfigFor(config)
	config.APIPath, config.GroupVersion = "/apis", &schema.GroupVersion{Group: group, Version: version}
	p := &publisher{reader: reader{api, from}, disabled: disabled, events: kubeevent.Recorder{API: api, Component: "keelson-helm-charts"}}
	var errs [2]error
	p.client, errs[0] = rest.RESTClientFor(config)
	p.objects, errs[1] = dynamic.NewForConfig(config)
	if err := errors.Join(errs[:]...); err != nil {
		report(name, err)
		return
	}
	changed := new(controller.Signal)
	follow := func(resource string) *controller.Cache[*unstructured.Unstructured] {
		return &controller.Cache[*unstructured.Unstructured]{Changed: changed, Source: controller.Source{Client: p.client, Resource: resource, Example: new(unstructured.Unstructured)}}
	}
	p.charts, p.configs = follow("helmcharts"), follow("helmchartconfigs")
	defer func() { p.charts.Stop(); p.configs.Stop() }()
	controller.Run(ctx, report, controller.Loop{
		Name: name, Signals: []*controller.Signal{changed}, Due: func() time.Time { return p.due }, Retry: time.Second, MaxRetry: again, Timeout: 15 * time.Minute, Sync: p.sync,
	})
}

// definitions reports whether both CRDs are the stack's, and whether somebody is deleting one. Other CRDs of those names belong to
// another controller.
func (p *publisher) definitions(ctx context.Context) (ours, leaving bool, err error) {
	for _, resource := range []string{"helmcharts", "helmchartconfigs"} {
		crd, err := p.objects.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}).
			Get(ctx, resource+"."+group, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && crd.GetLabels()[engine.Label] != helmcharts.Name {
			return false, false, nil
		} else if err != nil {
			return false, false, err
		}
		leaving = leaving || crd.GetDeletionTimestamp() != nil
	}
	return true, leaving, nil
}

func (p *publisher) sync(ctx context.Context) error {
	p.due = time.Time{}
	ours, _, err := p.definitions(ctx)
	if err != nil {
		return err
	} else if !ours {
		p.charts.Stop()
		p.configs.Stop()
		if p.disabled {
			return nil
		}
		return controller.ErrPending
	}
	charts, chartsErr := p.charts.List(ctx)
	configs, configsErr := p.configs.List(ctx)
	stored, storedErr := source.List(ctx, p.api)
	// Look at the CRDs again after their objects, so that no deletion of an object is seen without its cause.
	ours, leaving, err := p.definitions(ctx)
	if err := errors.Join(chartsErr, configsErr, storedErr, err); err != nil {
		return err
	}
	// In these cases the objects are let go, and their releases stay as they are.
	letGo := p.disabled || leaving || !ours
	if len(charts)+len(configs) > 0 {
		p.due = time.Now().Add(again)
	}
	var faults []error
	if !letGo {
		faults = p.ignored(ctx, charts, configs)
	}
	charts, configs = slices.DeleteFunc(charts, isOutside), slices.DeleteFunc(configs, isOutside)

	seen := history{}
	var local []source.Local
	for _, chart := range charts {
		if chart.GetDeletionTimestamp() != nil {
			// Deleting a CRD deletes all of its objects, and says nothing about any one release.
			seen[source.ChartObjects+chart.GetName()] = !letGo
		} else if err := p.setFinalizer(ctx, chart, !p.disabled); err != nil {
			return err
		} else if !letGo {
			local = append(local, unlessDeclared(p.local(ctx, chart, named(configs, chart.GetName())), chart, stored))
		}
	}
	change := source.Server{Name: holder, KeyID: holder}.Merge(ctx, source.ChartObjects, stored, local, seen)
	if err := change.Store(ctx, p.api); err != nil {
		return err
	}
	// The source now has the order to uninstall, so the object may go.
	for _, chart := range charts {
		if chart.GetDeletionTimestamp() != nil {
			faults = append(faults, p.setFinalizer(ctx, chart, false))
		}
	}
	for _, err := range change.Faults {
		if f, is := errors.AsType[*fault](err); is {
			faults = append(faults, p.warn(ctx, f.chart, "CannotInstall", f.cause.Error()))
		}
	}
	return errors.Join(append(faults, change.Faults...)...)
}

func isOutside(object *unstructured.Unstructured) bool {
	return object.GetNamespace() != metav1.NamespaceSystem
}

func named(objects []*unstructured.Unstructured, name string) *unstructured.Unstructured {
	if i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetName() == name && !isOutside(o) }); i >= 0 {
		return objects[i]
	}
	return nil
}

// ignored gives an Event to each object that has no effect.
func (p *publisher) ignored(ctx context.Context, charts, configs []*unstructured.Unstructured) (errs []error) {
	for _, object := range slices.Concat(charts, configs) {
		switch name := object.GetName(); {
		case isOutside(object):
			errs = append(errs, p.warn(ctx, object, "Ignored", "Keelson acts on this kind only in kube-system; create it there, and set targetNamespace in the HelmChart"))
		case named(charts, name) != nil:
		case strings.HasSuffix(name, "traefik"):
			errs = append(errs, p.warn(ctx, object, "Ignored", "Keelson's Traefik is not a chart; put its settings under stacks.ingress in the config"))
		default:
			errs = append(errs, p.warn(ctx, object, "Ignored", "kube-system has no HelmChart of this name"))
		}
	}
	return errs
}

func (p *publisher) warn(ctx context.Context, about *unstructured.Unstructured, reason, message string) error {
	return p.events.Warn(ctx, group+"/"+version, about.GetKind(), about, reason, message)
}

// unlessDeclared refuses a HelmChart whose name the config's charts have too. The two would keep overwriting one release.
func unlessDeclared(local source.Local, chart *unstructured.Unstructured, stored []source.Source) source.Local {
	if slices.ContainsFunc(stored, func(s source.Source) bool { return s.Name == source.Charts+chart.GetName() && s.Digest != "" }) {
		local.Digest = "declared twice"
		local.Load = func(context.Context, source.Content) (source.Content, error) {
			return source.Content{}, &fault{chart, errors.New("the config key charts has a release of that name; rename one of them")}
		}
	}
	return local
}

func (p *publisher) setFinalizer(ctx context.Context, chart *unstructured.Unstructured, wanted bool) error {
	if slices.Contains(chart.GetFinalizers(), finalizer) == wanted {
		return nil
	}
	finalizers := slices.DeleteFunc(chart.GetFinalizers(), func(name string) bool { return name == finalizer })
	if wanted {
		finalizers = append(finalizers, finalizer)
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"finalizers": finalizers, "resourceVersion": chart.GetResourceVersion()}}) // it holds only text
	err := p.client.Patch(types.MergePatchType).Namespace(chart.GetNamespace()).Resource("helmcharts").Name(chart.GetName()).Param("fieldManager", "keelson-helm-charts").Body(patch).Do(ctx).Error()
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return controller.ErrPending // the watch has a later version
	} else if err != nil {
		return fmt.Errorf("set the finalizers of the HelmChart %s: %w", chart.GetName(), err)
	}
	return nil
}

// history holds the sources whose HelmChart is being deleted. The value is false if that is only because its CRD is.
type history map[string]bool

func (history) Unwatched(string) bool { return false }

func (h history) Absence(name string) source.Absence {
	if h[name] {
		return source.Absence{State: source.Deleted}
	}
	return source.Absence{State: source.Lost, Why: "its HelmChart is gone, and was not seen to be deleted"}
}
