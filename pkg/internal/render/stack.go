package render

import (
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/version"
)

// StackFunc renders a stack: it returns Kubernetes manifests, in YAML or JSON, by file name. Files are
// applied in name order. It must be pure, because it also runs for `keelson plan`.
type StackFunc func(StackContext) (map[string][]byte, error)

// StackContext is what a StackFunc knows of the cluster.
type StackContext struct {
	// ClusterDomain is the suffix of Services' names, such as "cluster.local".
	ClusterDomain string
	// ServiceCIDR is the range of Services' addresses; in a dual-stack cluster two, with a comma between them.
	ServiceCIDR string
	// ClusterDNS is the address at which pods look names up.
	ClusterDNS string
	// UpstreamDNS lists the servers for names outside the cluster. It may be empty.
	UpstreamDNS []string
	// StubImage is an empty image that every node has. A pod runs a program of the payload by
	// mounting it from PayloadDir into this image.
	StubImage string
	// PayloadDir is the directory in which every node has the payload's programs.
	PayloadDir string
	// VIPPool lists the addresses for LoadBalancer Services, as the config key vip.pool does. It may be empty.
	VIPPool []string
	// Versions holds the versions of this build's parts.
	Versions version.ComponentVersions
}

// NamedStack is a stack that a distribution carries.
type NamedStack struct {
	Name   string
	Render StackFunc
}

// AccessStack is the engine's own stack, which cannot be disabled.
const AccessStack = "access"

// Stack is a rendered stack.
type Stack struct {
	Name  string
	Files map[string][]byte
	// Disabled is set when its objects are to be removed instead.
	Disabled bool
	// Retired holds manifests whose objects are to be removed, unless Files has them too.
	Retired [][]byte
}

func (in Input) stacks() ([]Stack, error) {
	var stacks []Stack
	for _, stack := range slices.Concat([]NamedStack{{AccessStack, access}}, in.Stacks) {
		context := StackContext{
			ClusterDomain: in.Node.ClusterDomain,
			ServiceCIDR:   in.Node.ServiceCIDR.String(),
			ClusterDNS:    in.Node.DNSServiceIP().String(),
			StubImage:     stubImage(),
			PayloadDir:    in.Layout.SharedBinDir,
			VIPPool:       slices.Clone(in.Config.VIP.Pool),
			Versions:      in.Build.Components(),
		}
		for _, server := range in.Host.Resolver.Upstreams(in.Node.ServiceCIDR) {
			context.UpstreamDNS = append(context.UpstreamDNS, server.String())
		}
		files, err := stack.Render(context)
		if err != nil {
			return nil, fmt.Errorf("render the stack %s: %w", stack.Name, err)
		}
		disabled := slices.Contains(in.Config.Disable, stack.Name) || stack.Name == KubeVIP && !in.WantsVIP()
		stacks = append(stacks, Stack{Name: stack.Name, Files: files, Disabled: disabled})
	}
	ofProfile, err := in.profileStack()
	return append(stacks, ofProfile), err
}

// access gives rights to the certificates that upstream's own roles do not know.
func access(StackContext) (map[string][]byte, error) {
	watch := []string{"list", "watch"}
	return MarshalAll(map[string]any{
		"pod-network-role.yaml": rbacv1.ClusterRole{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
			ObjectMeta: metav1.ObjectMeta{Name: podNetworkUser},
			Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{""}, Resources: []string{"nodes", "pods", "namespaces"}, Verbs: watch},
				{APIGroups: []string{"networking.k8s.io"}, Resources: []string{"networkpolicies"}, Verbs: watch},
			},
		},
		"pod-network.yaml":    ClusterRoleBinding(podNetworkUser, podNetworkUser, rbacv1.Subject{Kind: rbacv1.UserKind, Name: podNetworkUser}),
		"admins.yaml":         ClusterRoleBinding("keelson:cluster-admins", "cluster-admin", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: adminGroup}),
		"kubelet-client.yaml": ClusterRoleBinding("keelson:apiserver-kubelet-client", "system:kubelet-api-admin", rbacv1.Subject{Kind: rbacv1.UserKind, Name: kubeletClientUser}),
	})
}

// ClusterRoleBinding gives a cluster role to one subject.
func ClusterRoleBinding(name, role string, subject rbacv1.Subject) rbacv1.ClusterRoleBinding {
	return rbacv1.ClusterRoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{subject},
	}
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
