package engine

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// Controllers runs the controllers of the stacks that a cluster has. The server that leads the engine runs them.
type Controllers struct {
	API   kubernetes.Interface
	Input render.Input
	// Builds names the builds that the nodes run. It returns "" while they differ.
	Builds func(context.Context) string
	Log    *slog.Logger
	// Report is told the outcome of each round, by the controller's name. Controllers of one name share one outcome.
	Report func(name string, err error)
}

// Run returns when ctx has ended and every controller has stopped.
func (c Controllers) Run(ctx context.Context) {
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		// failures holds each controller's last error, by its name and then its index.
		failures = map[string]map[int]error{}
	)
	for i, loop := range c.loops() {
		report := func(name string, err error) {
			mu.Lock()
			defer mu.Unlock()
			if failures[name] == nil {
				failures[name] = map[int]error{}
			}
			failures[name][i] = err
			var errs []error
			for _, index := range slices.Sorted(maps.Keys(failures[name])) {
				errs = append(errs, failures[name][index])
			}
			c.Report(name, errors.Join(errs...))
		}
		running.Go(func() { controller.Run(ctx, report, loop) })
	}
	running.Wait()
}

func (c Controllers) loops() []controller.Loop {
	loops := []controller.Loop{c.rollBuiltinPods()}
	for _, definition := range c.Input.Stacks {
		if !c.Input.HasStack(definition.Name) {
			continue
		}
		for _, build := range definition.Controllers {
			env := stack.ControllerEnv{Context: c.Input.StackContext(definition.Name), Clientset: c.API, Log: c.Log}
			loops = append(loops, loopOf(definition.Name, stack.Start(build, env)))
		}
	}
	return loops
}

func loopOf(stackName string, c stack.Controller) controller.Loop {
	loop := controller.Loop{Name: c.Name, Every: c.Every, Sync: c.Sync}
	if loop.Name == "" {
		loop.Name = "stack " + stackName
	}
	for _, w := range c.Watches {
		loop.Sources = append(loop.Sources, controller.Source{Client: w.Client, Resource: w.Resource, Example: w.Example, Labels: w.Labels, Fields: w.Fields})
	}
	return loop
}

// buildsAnnotation records which builds the nodes ran when a Deployment's pods were last replaced.
const buildsAnnotation = "keelson.dev/builds"

// rollBuiltinPods replaces the pods that run a program of the payload, once all nodes are upgraded. Such a pod mounts a path
// that an upgrade does not change, so it would go on running the old program.
func (c Controllers) rollBuiltinPods() controller.Loop {
	var rolled string
	return controller.Loop{Name: "built-in pods", Every: 10 * time.Second, Sync: func(ctx context.Context) error {
		builds := c.Builds(ctx)
		if builds == "" || builds == rolled {
			return nil
		} else if err := roll(ctx, c.API, builds); err != nil {
			return err
		}
		rolled = builds
		return nil
	}}
}

func roll(ctx context.Context, api kubernetes.Interface, builds string) error {
	deployments := api.AppsV1().Deployments(metav1.NamespaceSystem)
	list, err := deployments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, live := range list.Items {
		was := live.Annotations[buildsAnnotation]
		if live.Spec.Template.Spec.Containers[0].Image != stack.StubImage || was == builds {
			continue
		}
		if metav1.SetMetaDataAnnotation(&live.ObjectMeta, buildsAnnotation, builds); was != "" {
			metav1.SetMetaDataAnnotation(&live.Spec.Template.ObjectMeta, buildsAnnotation, builds)
		}
		if _, err := deployments.Update(ctx, &live, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
