package cli

import "keelson.dev/keelson/pkg/internal/model/stack"

// StackFunc renders a stack: it returns Kubernetes manifests, in YAML or JSON, by file name. The engine first applies the
// objects that others depend on, and otherwise goes by file name. A StackFunc must be pure, because `keelson plan` runs it
// too. Its error or panic shows as a warning, and stops neither the server nor the other stacks.
type StackFunc = stack.Func

// StackContext is what a StackFunc knows.
//
//   - ClusterDomain, ServiceCIDR, PodCIDR, ClusterDNS and UpstreamDNS describe the cluster's network. A dual-stack cluster
//     has two ranges in each CIDR field, with a comma between them.
//   - Profile, PodNetwork, Disabled and SystemRegistry are the config keys profile, cni, disable and registries.system.
//   - VIPAddress, VIPPool and VIPImage are the config keys under vip. VIPPoolCIDRs is the pool written as CIDRs.
//   - KubernetesVersion, Versions and BuildID describe the build. Put BuildID into a pod template to replace the pods at
//     each upgrade.
//   - StubImage, PayloadDir and ReadPayload give access to the programs and files that the binary carries.
//   - Paths holds host paths that are the same on every node, and Server describes the host of a static pod.
//
// Its method DecodeValues reads the stack's values from the config into a struct with JSON tags. WithValues supplies such
// values in a test.
type StackContext = stack.Context

// StackPaths holds host paths that are the same on every node: VolumesDir for local volumes, and for a pod network other than
// flannel CNIBinDir, CNIConfDir and PodKubeconfig. With that kubeconfig, a pod on the host network reaches the API as its
// service account before Services work.
type StackPaths = stack.Paths

// StackServer describes the server that renders a stack: its Name, its Address, the VIPLink that gets floating addresses,
// and whether SELinux confines its containers. Kubeconfig is the host path of a credential for User, which the server keeps
// for the stack's static pod. Use these fields only in a static pod, because any server may apply the other objects.
type StackServer = stack.Server

// StubImage is an empty image that every node has. To run a program of the payload, a pod mounts the program from
// StackContext.PayloadDir into this image.
const StubImage = stack.StubImage

// StackOption changes how the engine treats a stack.
type StackOption func(*stackConfig)

type stackConfig struct {
	definition stack.Definition
}

// WithStack adds a stack, which the servers keep applied unless the config disables it. The name must be a DNS label that no
// other stack has, unless that other stack is replaceable. All stock stacks but coredns and kube-vip are replaceable.
func WithStack(name string, render StackFunc, options ...StackOption) Option {
	return func(root *rootConfig) {
		config := stackConfig{stack.Definition{Name: name, Render: render}}
		for _, option := range options {
			option(&config)
		}
		root.distribution.Stacks = append(root.distribution.Stacks, config.definition)
	}
}

// WithoutStack takes out stacks that earlier options have added. A cluster that already has such a stack keeps its objects,
// and shows them as orphaned.
func WithoutStack(names ...string) Option {
	return func(root *rootConfig) {
		remove(root, "WithoutStack", &root.distribution.Stacks, names, func(d stack.Definition) string { return d.Name })
	}
}

// StackOptIn keeps a stack off until the config key enable names it.
func StackOptIn() StackOption {
	return func(c *stackConfig) { c.definition.OptIn = true }
}

// StackSettings holds the cluster-wide config keys that a condition can test: Profile, PodNetwork, VIPAddress, VIPPool and
// Disabled. Each equals the field of StackContext with that name.
type StackSettings = stack.Settings

// StackWhen gives a stack only to clusters for which a pure condition holds. When the condition stops holding, the engine
// removes the stack's objects, as it does for a disabled stack. A stack with several conditions needs all of them.
func StackWhen(condition func(StackSettings) bool) StackOption {
	return func(c *stackConfig) { c.definition.Conditions = append(c.definition.Conditions, condition) }
}

// StackReplaceable marks a stack that others may have their own version of.
//
// Another stack of the same name replaces it. The replacement keeps this stack's conditions and stays opt-in if this stack is,
// but this stack's static pod and controllers do not run. Also, the engine does not install a replaceable stack over objects
// that somebody else has made.
func StackReplaceable() StackOption {
	return func(c *stackConfig) { c.definition.Replaceable = true }
}

// StackStaticPod makes one file of the StackFunc's result a static pod, which every server runs once its API server listens.
// The file must hold one Pod that has the stack's name, in kube-system. Each server renders the pod with the values in its
// own config, and patches do not apply to it.
func StackStaticPod(file string) StackOption {
	return func(c *stackConfig) { c.definition.StaticPod = file }
}

// Controller is a function that one server at a time calls again and again.
//
//   - Sync looks at everything and corrects it. It is called once at the start, has two minutes, and is retried if it fails.
//   - Watches lists the objects whose changes cause a call, and Every, if it is set, the longest time between two calls.
//   - Name completes the warning "cannot look after the cluster's NAME", which `keelson status` shows while Sync fails.
type Controller = stack.Controller

// ControllerWatch selects the objects of one Resource, such as "pods", in all namespaces. Client is the REST client of the
// resource's API group, and Example an empty object of its type. Labels and Fields are optional selectors.
type ControllerWatch = stack.Watch

// ControllerEnv gives a controller a Clientset with an administrator's rights, Log for the server's log, and the stack's
// Context without values.
type ControllerEnv = stack.ControllerEnv

// StackController gives a stack a controller, which runs in the supervisor for as long as the cluster has the stack. build is
// called each time a server becomes the one that applies the stacks.
func StackController(build func(ControllerEnv) Controller) StackOption {
	return func(c *stackConfig) { c.definition.Controllers = append(c.definition.Controllers, build) }
}
