package registration

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

// RuntimeClasses is a controller that creates a RuntimeClass for each known runtime that a node has. The class sends its pods to
// those nodes. A class that exists is never changed or deleted.
func RuntimeClasses(api kubernetes.Interface) controller.Loop {
	return controller.Loop{
		Name:    "runtime classes",
		Sources: []controller.Source{{Client: api.CoreV1().RESTClient(), Resource: "nodes", Example: new(corev1.Node), Labels: render.RuntimesLabel}},
		Sync:    func(ctx context.Context) error { return createRuntimeClasses(ctx, api) },
	}
}

func createRuntimeClasses(ctx context.Context, api kubernetes.Interface) error {
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: render.RuntimesLabel})
	if err != nil || len(nodes.Items) == 0 {
		return err
	}
	classes, err := api.NodeV1().RuntimeClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for name := range facts.KnownRuntimes() {
		label := render.RuntimeLabel + name
		if !slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Labels[label] == "true" }) ||
			slices.ContainsFunc(classes.Items, func(c nodev1.RuntimeClass) bool { return c.Name == name }) {
			continue
		}
		class := &nodev1.RuntimeClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Handler: name, Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{label: "true"}},
		}
		if _, failed := api.NodeV1().RuntimeClasses().Create(ctx, class, metav1.CreateOptions{FieldManager: engine.FieldManager}); !apierrors.IsAlreadyExists(failed) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
