// Package render turns a node's config, record and host facts into its plan: every file, flag, child
// and manifest, as data. It is pure: it reads and writes nothing, and the same input gives the same plan.
package render

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Input is all that a plan depends on.
type Input struct {
	// Config holds the cluster's value for each cluster-wide key.
	Config     v1.Spec
	Registries registries.Config
	// ContainerdDropIns is empty for a node with a containerd of the user's.
	ContainerdDropIns []config.ContainerdDropIn
	Layout            layout.Layout
	Node              Node
	View              clusterinfo.View
	Host              facts.Facts
	Build             version.Info
	// Held is the earlier build that runs everything except the control plane until an upgrade is committed. Otherwise it is zero.
	Held version.Info
	// HeldEtcd is the id of the earlier build while that build runs only etcd, which a commit upgrades last.
	HeldEtcd string
	Key      *pki.NodeKey
	// CA is the cluster's CA certificate, in PEM.
	CA []byte
	// Secrets is nil on an agent.
	Secrets *pki.Secrets
	// Shared holds the profiles' secrets that every server has.
	Shared     map[string][]byte
	Components []Component
	Stacks     []stack.Definition
	Profiles   []profile.Profile
	// Payload returns a file of the build's payload.
	Payload func(name string) ([]byte, error)
	// OIDCCA is the content of oidc.caFile.
	OIDCCA []byte
	// BlockedPods names the stacks whose static pod this server must not run, because the pod would cost the user a file or an address.
	BlockedPods []string
}

// Node holds the node's identity and its place in the cluster.
type Node struct {
	Name string
	Role clusterinfo.Role
	// Addresses has one address of each of the cluster's families.
	Addresses []netip.Addr
	// Bound is set if the node listens only on its primary address.
	Bound        bool
	CgroupDriver string
	clusterinfo.Fixed
	// PodSubnet is empty until the cluster has assigned the node a subnet.
	PodSubnet clusterinfo.Ranges
	// Joins is set if another server started the cluster. EtcdPeers is then etcd's membership at the time this server was added.
	Joins     bool
	EtcdPeers string
}

// Address is the node's primary address.
func (n Node) Address() netip.Addr { return n.Addresses[0] }

// APIServiceIP is the address of the Service "kubernetes".
func (n Node) APIServiceIP() netip.Addr { return n.ServiceCIDR[0].Addr().Next() }

// Base returns the build that runs everything except the control plane. The control plane serves that build's API version.
func (in Input) Base() version.Info { return cmp.Or(in.Held, in.Build) }

// Runs reports whether a part in clusterinfo.Switches is on, that is, not named in the config key disable.
func (in Input) Runs(part string) bool { return !slices.Contains(in.Config.Disable, part) }

func (in Input) isServer() bool { return in.Node.Role == clusterinfo.Server }

// Plan is what a host must look like to be the node.
type Plan struct {
	Dirs         []Dir
	Links        []Link
	Files        []File
	Certificates []Certificate
	Kubeconfigs  []Kubeconfig
	Labels       []layout.Label
	Network      Network
	Sysctls      []profile.Sysctl
	// Floors are kernel limits, by their path under /proc/sys, that are raised where they are lower.
	Floors     map[string]int
	Images     []Image
	Processes  []Process
	StaticPods []StaticPod
	NodeLabels map[string]string
	NodeTaints []corev1.Taint
	Stacks     []Stack
	// VIP is zero unless the node runs kube-vip.
	VIP VIP
	// Absent files are removed, if the node wrote them.
	Absent []MarkedFile
	// Optional lists the planned paths that the node can run without.
	Optional []string
	// Exclusive lists the directories that may hold only planned files.
	Exclusive []string
}

// Dir is a directory that must have exactly this mode.
type Dir struct {
	Path string
	Mode fs.FileMode
}

// Link is a symbolic link.
type Link struct {
	Path, Target string
}

// File is a file with known content.
type File struct {
	Path string
	Mode fs.FileMode
	// Group is a name or number. Empty means root.
	Group string
	// Owner is the account that owns the file. Empty means root.
	Owner   string
	Content []byte
	// Secret content is never shown.
	Secret bool
}

// MarkedFile is a path at which either the node or the user may have a file.
type MarkedFile struct {
	Path string
	// Mark is text that only the node's file holds. If Mark is empty, any file at Path counts as the node's.
	Mark string
	// Pod names the static pod that the file describes, if any.
	Pod string
}

// Certificate is a key pair to keep valid at Stem.crt and Stem.key.
type Certificate struct {
	Stem     string
	Identity pki.Identity
	// Owner is the account that owns the key.
	Owner string
}

// Kubeconfig is a kubeconfig to keep valid.
type Kubeconfig struct {
	Path   string
	Mode   fs.FileMode
	Group  string
	Server string
	// Borrowed is set when the user chose the path, so the path may hold one of the user's files.
	Borrowed bool
	Identity pki.Identity
}

// Network is the node's own part of the host's network set-up.
type Network struct {
	// Sysctls are keyed by their path under /proc/sys.
	Sysctls map[string]string
	// PodCIDR is masqueraded on its way out of the cluster, if Flannel is set.
	PodCIDR clusterinfo.Ranges
	// ServiceCIDR is routed to Link, each range from the address of its family in Addresses.
	ServiceCIDR clusterinfo.Ranges
	Addresses   []netip.Addr
	Link        string
	// Flannel is set when the node runs the built-in pod network, Policy when that network enforces NetworkPolicy, and Proxy when the
	// node runs kube-proxy.
	Flannel, Policy, Proxy bool
	// HideMetadata is set on a Cluster API cluster's first server, because that server's user data holds the CA's key.
	HideMetadata bool
	// Tunnel is set when flannel uses VXLAN.
	Tunnel bool
	// Routed are the networks that may route to pods and Services.
	Routed clusterinfo.Ranges
}

// Image is an image that the node assembles.
type Image struct {
	Name       string
	Entrypoint string
	// Program is the host file that the image holds at Entrypoint. If Program is empty, the image is a stub, and its pod mounts the
	// program at Entrypoint.
	Program string
}

// Process is a child of the supervisor.
type Process struct {
	Name string
	Path string
	Args []string
	Env  []string
	// User is the account that the process runs as. Empty means root.
	User string
	// Label is the process's SELinux context. Empty means the supervisor's context.
	Label string
	// Inputs are the files that the process reads at its start. The process is restarted when one of them changes.
	Inputs []string
	// UserInputs are like Inputs, but name the user's files or directories.
	UserInputs []string
}

// StaticPod is a pod that the kubelet runs from a file.
type StaticPod struct {
	Path string
	Pod  *corev1.Pod
	// Inputs are the files that the pod reads at its start. The pod is replaced when one of them changes.
	Inputs []string
	// UserFiles are the user's paths that the pod mounts. A change replaces the pod, because a file mount would keep showing the old
	// file.
	UserFiles []string
}

// Plan renders the plan of a server or an agent.
func (in Input) Plan() (*Plan, error) {
	plan := &Plan{
		Dirs:         in.dirs(),
		Links:        in.links(),
		Certificates: in.certificates(),
		Kubeconfigs:  in.kubeconfigs(),
		Network:      in.Network(),
		Images:       in.images(),
		NodeLabels:   in.nodeLabels(),
		NodeTaints:   in.nodeTaints(),
		Optional:     []string{in.Layout.ImagesDir, in.Layout.ManifestsDir, in.Config.Kubeconfig.Path},
	}
	if in.Host.OwnsKernel {
		// Each container's shim takes one inotify instance as root, and the kernel's default of 128 is used up at about 60 pods.
		plan.Floors = map[string]int{"fs/inotify/max_user_instances": 8192, "fs/inotify/max_user_watches": 524288}
	}
	in.addLabels(plan)
	in.addComponents(plan)
	following, err := in.FilesOfView()
	errs := []error{err}
	plan.Files = slices.Concat(in.secretFiles(), in.hostFiles(), []File{in.resolvConf()}, following)
	renderers := []func() (File, error){in.kubeletConfig}
	if in.Config.RuntimeEndpoint == "" {
		renderers = slices.Insert(renderers, 0, in.containerdConfig)
	}
	if !in.Node.HasFlannel() {
		renderers = append(renderers, in.podKubeconfig)
		in.addCiliumSysctls(plan)
	} else if len(in.Node.PodSubnet) > 0 {
		files, err := in.CNIConfigs()
		plan.Files, errs = append(plan.Files, files...), append(errs, err)
	}
	if in.isServer() {
		if in.Config.OIDC.IssuerURL != "" {
			renderers = append(renderers, in.authentication)
		}
		in.confine(plan.StaticPods)
		renderers = append(renderers, in.encryptionConfig, in.authorizerKubeconfig(DenyRoute), in.authorizerKubeconfig(MemberRoute))
		plan.Stacks = in.RenderStacks(in.Config.Stacks)
		in.addStackPods(plan)
		in.addVIP(plan)
		for _, rendered := range plan.Stacks {
			// Any other stack's failure is only a warning. The values that the stack needs may be in another server's config.
			if rendered.Err != nil && (rendered.Name == AccessStack || rendered.Name == ProfileStack) {
				errs = append(errs, fmt.Errorf("render the stack %s: %w", rendered.Name, rendered.Err))
			}
		}
	}
	for _, render := range renderers {
		file, err := render()
		plan.Files, errs = append(plan.Files, file), append(errs, err)
	}
	return plan, errors.Join(append(errs, in.addRegistries(plan), in.addDropIns(plan), in.addProfile(plan))...)
}
