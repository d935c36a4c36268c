package stack

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	kubejson "sigs.k8s.io/json"

	"keelson.dev/keelson/pkg/internal/platform/version"
)

// StubImage is an empty image that every node has.
const StubImage = "localhost/keelson/stub:1"

// Context is what a stack knows about the cluster.
type Context struct {
	// ClusterDomain is the suffix of Service names, such as "cluster.local".
	ClusterDomain string
	// ServiceCIDR is the range of Service addresses. A dual-stack cluster has two, with a comma between them.
	ServiceCIDR string
	// PodCIDR is the range of pod addresses, in the same form.
	PodCIDR string
	// PodNetwork is the config key cni: "flannel", "cilium" or "none".
	PodNetwork string
	// Profile is the name of the cluster's profile.
	Profile string
	// KubernetesVersion is the version of the API that the cluster offers, as vMAJOR.MINOR.PATCH. During a minor upgrade
	// it is the earlier version, until the upgrade is committed.
	KubernetesVersion string
	// ClusterDNS is the address at which pods look names up.
	ClusterDNS string
	// UpstreamDNS lists the servers for names outside the cluster. It may be empty.
	UpstreamDNS []string
	// SystemRegistry is the config key registries.system. If it is set, it replaces the registry in image names.
	SystemRegistry string
	// Disabled is the config key disable.
	Disabled []string

	// VIPAddress, VIPPool and VIPImage are the config keys vip.address, vip.pool and vip.image. Each may be empty.
	VIPAddress string
	VIPPool    []string
	VIPImage   string
	// VIPPoolCIDRs holds the addresses of VIPPool, written as CIDRs.
	VIPPoolCIDRs []string

	// Versions holds the versions of this build's parts.
	Versions version.ComponentVersions
	// BuildID identifies the binary. Put it into a pod template to replace the pods at each upgrade.
	BuildID string
	// StubImage is an empty image that every node has. To run a program of the payload, a pod mounts the program from
	// PayloadDir into this image.
	StubImage string
	// PayloadDir is the directory in which every node has the payload's programs.
	PayloadDir string
	// ReadPayload returns a file of the payload. It returns no content while the engine only checks a stack's values.
	ReadPayload func(name string) ([]byte, error)

	// Paths are the same on every node.
	Paths Paths
	// Server describes the server that renders the stack. Use it only in a static pod: any server may apply the other objects.
	Server Server

	values *values
}

// Paths holds host paths that are the same on every node, whatever its data directory is.
type Paths struct {
	// VolumesDir is the default directory for local volumes.
	VolumesDir string
	// CNIBinDir and CNIConfDir are where a pod network other than flannel installs its plugin and its config.
	CNIBinDir, CNIConfDir string
	// PodKubeconfig lets a pod on the host network reach the API as its service account, before Services work. Nodes
	// have this file only if the pod network is not flannel.
	PodKubeconfig string
}

// Server is what a static pod knows about its host.
type Server struct {
	// Name is the node name, and Address the node's primary address.
	Name, Address string
	// VIPLink is the network interface for floating addresses: the config key vip.interface, or else the interface of Address.
	VIPLink string
	// Kubeconfig is the host path of a kubeconfig for this server's own API server. The server writes and renews the file
	// only if the static pod mounts it. The credential belongs to User, who has only the rights that the stack binds.
	Kubeconfig, User string
	// SELinux is set if SELinux confines this server's containers.
	SELinux bool
}

type values struct {
	given map[string]any
	read  bool
}

// WithValues returns the context of a stack for which the user has set these values. It is for a stack's tests.
func (c Context) WithValues(given map[string]any) Context {
	c.values = &values{given: given}
	return c
}

// DecodeValues sets the fields of into, a pointer to a struct with JSON tags, from the stack's values in the config. It
// refuses a key that the struct lacks. The engine refuses all values for a stack that does not call DecodeValues.
func (c Context) DecodeValues(into any) error {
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

// Call runs a stack's function with the user's values. A panic becomes an error, so that one stack cannot stop a server.
func Call(render Func, c Context, given map[string]any) (files map[string][]byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			files, err = nil, fmt.Errorf("the stack has a bug: %v", cause)
		}
	}()
	c = c.WithValues(given)
	if files, err = render(c); err == nil && len(given) > 0 && !c.values.read {
		return nil, errors.New("it takes no values; change its objects with patches")
	}
	return files, err
}
