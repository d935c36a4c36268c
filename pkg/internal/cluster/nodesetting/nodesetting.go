// Package nodesetting rolls NodeSettings out: objects of the API that hold settings for all nodes with certain labels. It decides which
// node gets which revision next, and records that in the cluster's store. Each node fetches its own from there, has them on trial
// like any other change, and reports the outcome. A revision that breaks a node goes to no other.
package nodesetting

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

const (
	resource = "nodesettings"
	// again is the pause between two looks at what is not watched: Secrets, and nodes that do not answer.
	again = 30 * time.Second
)

// Controller runs on one server at a time.
type Controller struct {
	API     kubernetes.Interface
	Config  *rest.Config
	Store   *store.Store
	Secrets *pki.Secrets
	// StoreChanged tells of nodes' reports.
	StoreChanged *controller.Signal
	// Disabled is set if the cluster is without the stack that defines the kind. All settings are then withdrawn.
	Disabled bool
	Board    *health.Board

	objects  *rest.RESTClient
	settings controller.Cache[*unstructured.Unstructured]
	nodes    controller.Cache[*corev1.Node]
	served   bool
	due      time.Time
}

// Run steers until ctx ends. In a cluster without NodeSettings it only holds one watch.
func (c *Controller) Run(ctx context.Context, report func(name string, err error)) {
	const name = "node settings"
	config := dynamic.ConfigFor(c.Config)
	config.APIPath, config.GroupVersion = "/apis", &schema.GroupVersion{Group: "keelson.dev", Version: "v1"}
	var err error
	if c.objects, err = rest.RESTClientFor(config); err != nil {
		report(name, err)
		return
	}
	changed := new(controller.Signal)
	c.settings.Changed, c.settings.Source = changed, controller.Source{Client: c.objects, Resource: resource, Example: new(unstructured.Unstructured)}
	c.nodes.Changed, c.nodes.Source = changed, controller.Source{Client: c.API.CoreV1().RESTClient(), Resource: "nodes", Example: new(corev1.Node)}
	c.nodes.Trim = func(node *corev1.Node) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}, Status: corev1.NodeStatus{Conditions: node.Status.Conditions}}
	}
	defer func() { c.settings.Stop(); c.nodes.Stop(); c.note(nil, nil) }()
	controller.Run(ctx, report, controller.Loop{
		Name: name, Signals: []*controller.Signal{changed, c.StoreChanged}, Due: func() time.Time { return c.due }, Retry: time.Second, MaxRetry: again, Sync: c.sync,
	})
}

func (c *Controller) note(halt, fault error) {
	c.Board.Note(health.Problem{Code: health.CodeNodeSettingHalted}, "", halt)
	c.Board.Note(health.Problem{Code: health.CodeNodeSettingInvalid}, "", fault)
}

// list returns controller.ErrPending until the API serves the kind, because an absence is no order to withdraw anything.
func (c *Controller) list(ctx context.Context) (objects []object, err error) {
	if !c.served && !c.Disabled {
		if err := c.objects.Get().Resource(resource).Param("limit", "1").Do(ctx).Error(); apierrors.IsNotFound(err) {
			return nil, controller.ErrPending
		} else if err != nil {
			return nil, err
		}
		c.served = true
	}
	listed, err := c.settings.ListIf(ctx, !c.Disabled)
	for _, given := range listed {
		o, wrong := decode(given)
		objects, err = append(objects, o), errors.Join(err, wrong)
	}
	return objects, err
}

func (c *Controller) sync(ctx context.Context) error {
	c.due = time.Time{}
	objects, err := c.list(ctx)
	if err != nil {
		return err
	}
	inUse := len(objects) > 0
	if last := c.Store.Last(); last != nil {
		for _, a := range last.Assignments {
			inUse = inUse || len(a.Wanted)+len(a.Given)+len(a.Has) > 0
		}
		inUse = inUse || len(last.NodeSettings)+len(last.SettingHalts) > 0
	}
	nodes, err := c.nodes.ListIf(ctx, inUse)
	if err != nil || !inUse {
		c.note(nil, nil)
		return err
	}
	c.due = time.Now().Add(again)
	r := rollout{settings: map[string]setting{}, targets: map[string]target{}, now: time.Now().UTC()}
	for _, node := range nodes {
		r.targets[node.Name] = target{node.Labels, members.Ready(node) == nil}
	}
	for _, o := range objects {
		if r.settings[o.Name], err = c.check(ctx, o); err != nil {
			return err
		}
	}
	if r.Contents, err = c.Store.Update(ctx, func(contents *store.Contents) (err error) {
		for _, s := range r.settings {
			if s.fault == nil {
				err = errors.Join(err, contents.KeepSetting(s.NodeSetting, c.Secrets))
			}
		}
		r.Contents = contents
		r.step()
		return err
	}); err != nil {
		return err
	}
	c.note(r.problems())
	for _, o := range objects {
		err = errors.Join(err, c.publish(ctx, o, r.progressOf(o.Name)))
	}
	return err
}
