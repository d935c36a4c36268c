package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// StackFunc renders a stack: it returns Kubernetes manifests, in YAML or JSON, by file name. Objects are applied
// with those first that others depend on, and otherwise in the order of the files' names. It must be pure,
// because it also runs for `keelson plan`.
type StackFunc func(StackContext) (map[string][]byte, error)

// StackContext is what a StackFunc knows of the cluster.
type StackContext struct {
	// ClusterDomain is the suffix of Services' names, such as "cluster.local".
	ClusterDomain string
	// ServiceCIDR is the range of Services' addresses; in a dual-stack cluster two, with a comma between them.
	ServiceCIDR string
	// PodCIDR is the same for pods.
	PodCIDR string
	// ClusterDNS is the address at which pods look names up.
	ClusterDNS string
	// UpstreamDNS lists the servers for names outside the cluster. It may be empty.
	UpstreamDNS []string
	// StubImage is an empty image that every node has. A pod runs a program of the payload by
	// mounting it from PayloadDir into this image.
	StubImage string
	// PayloadDir is the directory in which every node has the payload's programs.
	PayloadDir string
	// SystemRegistry is the config key registries.system. If it is set, it takes the place of the registry in images' names.
	SystemRegistry string
	// VIPPool lists the addresses for LoadBalancer Services, as the config key vip.pool does. It may be empty.
	VIPPool []string
	// Disabled is the config key disable.
	Disabled []string
	// Versions holds the versions of this build's parts.
	Versions version.ComponentVersions

	values *values
	build  version.Info
	layout layout.Layout
	// payload returns a file of it.
	payload func(name string) ([]byte, error)
}

type values struct {
	given map[string]any
	read  bool
}

// WithValues returns the context of a stack for which the user has set these values.
func (c StackContext) WithValues(given map[string]any) StackContext {
	c.values = &values{given: given}
	return c
}

// DecodeValues lays the stack's values from the config over into, a pointer to a struct with JSON tags. It refuses
// a key that the struct lacks. The engine refuses any values for a stack that does not call it.
func (c StackContext) DecodeValues(into any) error {
	if c.values == nil {
		return nil
	}
	c.values.read = true
	text, err := json.Marshal(c.values.given)
	if err != nil {
		return err
	}
	unknown, err := kubejson.UnmarshalStrict(text, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{
			reflect.String: "text, in quotes", reflect.Bool: "true or false", reflect.Slice: "a list", reflect.Map: "a mapping", reflect.Struct: "a mapping",
		}
		return fmt.Errorf("the value %s cannot be this %s; write %s", wrong.Field, wrong.Value, cmp.Or(want[wrong.Type.Kind()], "a whole number"))
	} else if of := reflect.Indirect(reflect.ValueOf(into)).Type(); len(unknown) > 0 && of.Kind() == reflect.Struct {
		var names []string
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names = append(names, cmp.Or(name, field.Name))
		}
		return fmt.Errorf("%w; its values are: %s", unknown[0], strings.Join(names, ", "))
	}
	return errors.Join(append(unknown, err)...)
}

// BuildOf is the build that a context is of. Only stock stacks may know.
func BuildOf(c StackContext) version.Info { return c.build }

// LayoutOf is the layout of the server that renders. Only the paths outside its data directory hold for all nodes.
func LayoutOf(c StackContext) layout.Layout { return c.layout }

// PayloadFile returns a file of that build's payload, or nothing where a stack is only being checked.
func PayloadFile(c StackContext, name string) ([]byte, error) {
	if c.payload == nil {
		return nil, nil
	}
	return c.payload(name)
}

// NamedStack is a stack that a distribution carries.
type NamedStack struct {
	Name   string
	Render StackFunc
	// OptIn is set if it takes the config key enable. Wanted, if it is set, is another condition.
	OptIn  bool
	Wanted func(v1.Spec) bool
	// Yields is set for a stock stack that people may have of their own. It gives way to a distribution's stack of
	// the same name, and is not installed over objects that another has made.
	Yields bool
}

// Stack is a rendered stack.
type Stack struct {
	Name    string
	Objects []manifest.Object
	// Disabled is set when it is to be removed.
	Disabled bool
	// Yields is that of its NamedStack.
	Yields bool
	// Retired are objects that it may have had, and must not have.
	Retired []manifest.Object
	// Unused names the patches that found no object.
	Unused []string
	// Err is set if it cannot be rendered.
	Err error
}

// HasStack reports whether the cluster is to have a stack of this build.
func (in Input) HasStack(name string) bool {
	return !slices.Contains(in.Config.Disable, name) && slices.ContainsFunc(in.Stacks, func(s NamedStack) bool {
		return s.Name == name && (!s.OptIn || slices.Contains(in.Config.Enable, name)) && (s.Wanted == nil || s.Wanted(in.Config))
	})
}

// RenderStacks renders the build's stacks with these values and patches, and the engine's own.
func (in Input) RenderStacks(given map[string]v1.Stack) []Stack {
	stacks := []Stack{in.renderStack(NamedStack{Name: AccessStack, Render: access}, v1.Stack{})}
	for _, named := range in.Stacks {
		stack := Stack{Name: named.Name, Disabled: true}
		if in.HasStack(named.Name) {
			stack = in.renderStack(named, given[named.Name])
		} else if !named.Yields {
			// Builds that kept no record of what they applied may have installed it.
			stack.Retired = in.renderStack(named, v1.Stack{}).Objects
		}
		stacks = append(stacks, stack)
	}
	return append(stacks, in.profileStack())
}

// CheckStack says what a stack has against values and patches, as far as that does not depend on the cluster.
func CheckStack(stack NamedStack, given v1.Stack) error {
	anyCluster := clusterinfo.Fixed{ClusterDomain: "cluster.local", ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16"), PodCIDR: clusterinfo.MustRanges("10.42.0.0/16")}
	return Input{Node: Node{Fixed: anyCluster}, Layout: layout.New("/")}.renderStack(stack, given).Err
}

func (in Input) renderStack(named NamedStack, given v1.Stack) Stack {
	context := StackContext{
		ClusterDomain:  in.Node.ClusterDomain,
		ServiceCIDR:    in.Node.ServiceCIDR.String(),
		PodCIDR:        in.Node.PodCIDR.String(),
		ClusterDNS:     in.Node.DNS().String(),
		StubImage:      StubImage(),
		PayloadDir:     in.Layout.SharedBinDir,
		SystemRegistry: in.Config.Registries.System,
		VIPPool:        slices.Clone(in.Config.VIP.Pool),
		Disabled:       slices.Clone(in.Config.Disable),
		Versions:       in.Base().Components(),
		build:          in.Build,
		layout:         in.Layout,
		payload:        in.Payload,
	}.WithValues(given.Values)
	for _, server := range in.Host.Resolver.Upstreams(in.Node.ServiceCIDR) {
		context.UpstreamDNS = append(context.UpstreamDNS, server.String())
	}
	stack := Stack{Name: named.Name, Yields: named.Yields}
	files, err := named.Render(context)
	if err == nil && len(given.Values) > 0 && !context.values.read {
		err = errors.New("it takes no values; change its objects with patches")
	}
	if err == nil {
		stack.Objects, err = parseAll(files)
	}
	if err == nil {
		stack.Objects, stack.Unused, err = manifest.Patch(stack.Objects, given.Patches)
	}
	stack.Err = err
	return stack
}

func parseAll(files map[string][]byte) (all []manifest.Object, err error) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		objects, err := manifest.ParseGenerated(name, files[name])
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// MarshalAll turns typed objects, by file name, into the result of a StackFunc.
func MarshalAll(objects map[string]any) (map[string][]byte, error) {
	files := map[string][]byte{}
	for name, object := range objects {
		var err error
		if files[name], err = yaml.Marshal(object); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return files, nil
}
