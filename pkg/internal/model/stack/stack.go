// Package stack defines what a stack is: its function, the context that the function gets, and the options that a
// distribution can give it. Package cli exports these types. The package does no I/O.
package stack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Func renders a stack: it returns Kubernetes manifests, in YAML or JSON, by file name. The engine first applies the
// objects that others depend on, and otherwise goes by file name. A Func must be pure, because `keelson plan` runs it too.
type Func func(Context) (map[string][]byte, error)

// Settings holds the cluster-wide config keys that a Condition can test. Each field equals the field of Context with that name.
type Settings struct {
	Profile, PodNetwork, VIPAddress string
	VIPPool, Disabled               []string
}

// Condition reports whether a cluster with these settings gets a stack. It must be pure.
type Condition func(Settings) bool

// ControllerFunc builds a stack's controller. It is called each time a server becomes the one that applies the stacks.
type ControllerFunc func(ControllerEnv) Controller

// ControllerEnv is what a controller works with.
type ControllerEnv struct {
	// Context describes the cluster. It carries no values, so a controller reads its settings from the stack's objects.
	Context Context
	// Clientset has an administrator's rights.
	Clientset kubernetes.Interface
	// Log is the server's log.
	Log *slog.Logger
}

// Controller is a function that a server calls again and again. It runs on one server at a time.
type Controller struct {
	// Name says what the controller looks after, as in "cannot look after the cluster's NAME". That warning shows in
	// `keelson status` while Sync fails.
	Name string
	// Watches lists the objects whose changes cause a call of Sync.
	Watches []Watch
	// Every, if it is set, also causes a call this long after the last one.
	Every time.Duration
	// Sync looks at everything and corrects it. It is called once at the start, has two minutes, and is retried if it fails.
	Sync func(context.Context) error
}

// Watch selects objects of one resource, in all namespaces.
type Watch struct {
	// Client is the REST client of the resource's API group, such as Clientset.CoreV1().RESTClient().
	Client cache.Getter
	// Resource is the plural name, such as "pods", and Example an empty object of that type.
	Resource string
	Example  runtime.Object
	// Labels and Fields are selectors. Either may be empty.
	Labels, Fields string
}

// Definition is a stack that a distribution carries.
type Definition struct {
	Name   string
	Render Func
	// OptIn keeps the stack off until the config key enable names it.
	OptIn bool
	// Conditions must all hold for a cluster to get the stack.
	Conditions []Condition
	// Replaceable lets another stack of the same name take this one's place, and keeps the engine from installing the stack
	// over objects that somebody else has made.
	Replaceable bool
	// StaticPod names the file of Render's result that holds a static pod. It is empty if the stack has none.
	StaticPod   string
	Controllers []ControllerFunc
}

// Wanted reports whether a cluster gets the stack. enabled is the config key enable.
func (d Definition) Wanted(settings Settings, enabled []string) bool {
	if slices.Contains(settings.Disabled, d.Name) || d.OptIn && !slices.Contains(enabled, d.Name) {
		return false
	}
	return !slices.ContainsFunc(d.Conditions, func(holds Condition) bool { return !holds(settings) })
}

// Replace merges each replaceable stack with the stack that replaces it. The result has the replacement's function, static
// pod and controllers. It stays opt-in if either stack is, and has the conditions of both. Of two replaceable stacks, the
// later one wins.
func Replace(all []Definition) []Definition {
	var result []Definition
	for _, next := range all {
		i := slices.IndexFunc(result, func(d Definition) bool { return d.Name == next.Name })
		switch {
		case i >= 0 && result[i].Replaceable:
			result[i] = next.inheriting(result[i])
		case i >= 0 && next.Replaceable:
			result[i] = result[i].inheriting(next)
		default:
			result = append(result, next) // Validate reports a repeated name
		}
	}
	return result
}

func (d Definition) inheriting(replaced Definition) Definition {
	d.OptIn, d.Conditions = d.OptIn || replaced.OptIn, slices.Concat(replaced.Conditions, d.Conditions)
	return d
}

// Validate reports every fault of a distribution's stacks. No stack may have a name in reserved, and no stack with a static
// pod a name in reservedPods.
func Validate(all []Definition, reserved, reservedPods []string) error {
	var errs []error
	taken := slices.Clone(reserved)
	for _, d := range all {
		fail := func(why string) { errs = append(errs, fmt.Errorf("stack %q: %s", d.Name, why)) }
		switch {
		case len(validation.IsDNS1123Label(d.Name)) > 0:
			fail("its name must be a DNS label")
		case slices.Contains(taken, d.Name):
			fail("the name is taken")
		case d.StaticPod != "" && slices.Contains(reservedPods, d.Name):
			fail("its static pod would have the name of one of the node's components")
		case d.Render == nil:
			fail("its function is nil")
		case slices.ContainsFunc(d.Conditions, func(c Condition) bool { return c == nil }):
			fail("its condition is nil")
		case slices.ContainsFunc(d.Controllers, func(c ControllerFunc) bool { return c == nil }):
			fail("its controller is nil")
		}
		taken = append(taken, d.Name)
	}
	return errors.Join(errs...)
}

// Start builds a controller. A bug in the controller becomes an error of its Sync, so that one stack cannot stop a server.
func Start(build ControllerFunc, env ControllerEnv) (c Controller) {
	broken := func(cause any) Controller {
		return Controller{Name: c.Name, Sync: func(context.Context) error { return fmt.Errorf("the controller has a bug: %v", cause) }}
	}
	defer func() {
		if cause := recover(); cause != nil {
			c = broken(cause)
		}
	}()
	c = build(env)
	if c.Sync == nil {
		return broken("Sync is nil")
	} else if slices.ContainsFunc(c.Watches, func(w Watch) bool { return w.Client == nil || w.Resource == "" || w.Example == nil }) {
		return broken("each Watch needs a Client, a Resource and an Example")
	}
	sync := c.Sync
	c.Sync = func(ctx context.Context) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the controller has a bug: %v", cause)
			}
		}()
		return sync(ctx)
	}
	return c
}
