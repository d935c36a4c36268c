// Package v1 is the shape of Keelson's configuration file. It holds types only and imports nothing but the
// standard library. A key keeps its name and meaning for as long as this version exists.
package v1

const (
	// APIVersion is the apiVersion of a configuration file.
	APIVersion = "keelson.dev/v1"
	// Kind is the kind of a configuration file.
	Kind = "Config"
)

// Config is one configuration file.
type Config struct {
	// APIVersion is "keelson.dev/v1".
	APIVersion string `json:"apiVersion"`
	// Kind is "Config".
	Kind string `json:"kind"`
	// Spec holds the settings.
	Spec Spec `json:"spec"`
}

// Spec is the settings of one node. Every field is optional, and an empty one takes its default.
type Spec struct {
	// DataDir is the absolute path of the directory that holds all state that cannot be derived. It must
	// not be a system directory, nor contain ':', ',' or control characters. A change takes a restart of
	// the node. Default: /var/lib/keelson.
	DataDir string `json:"dataDir,omitempty"`
	// NodeName is the name of this Node: a DNS-1123 subdomain that is also a valid label value. It is
	// recorded at first boot and cannot change. Default: the host name in lower case.
	NodeName string `json:"nodeName,omitempty"`
	// NodeIP is the address at which others reach this node, or one of each family with a comma between
	// them. Default: detected.
	NodeIP string `json:"nodeIP,omitempty"`
	// Server is the node API of any server of the cluster to join, as "https://HOST:9345". A server
	// without it starts a cluster.
	Server string `json:"server,omitempty"`
	// Token lets this node join. On the server that starts the cluster, it is a token of the user's own
	// choice that lets servers and agents join.
	Token string `json:"token,omitempty"`
	// TokenFile is the absolute path of a file that holds Token.
	TokenFile string `json:"tokenFile,omitempty"`
	// AgentToken is a token of the user's own choice that lets only agents join.
	AgentToken string `json:"agentToken,omitempty"`
	// AgentTokenFile is the absolute path of a file that holds AgentToken.
	AgentTokenFile string `json:"agentTokenFile,omitempty"`
	// TLSSANs are extra DNS names, wildcards or IP addresses in the API server's certificate.
	TLSSANs []string `json:"tlsSANs,omitempty"`
	// Profile names the cluster's security profile. Default: "default".
	Profile string `json:"profile,omitempty"`
	// Operator says whether this server takes part in running the operator. Default: true.
	Operator *bool `json:"operator,omitempty"`
	// SELinux says whether this node's containers are confined by SELinux. Default: whether the profile requires it.
	SELinux *bool `json:"selinux,omitempty"`
	// Disable names the stacks to leave out, and to remove if they are installed. "network-policy" turns
	// the enforcement of NetworkPolicy off.
	Disable []string `json:"disable,omitempty"`
	// ClusterDomain is the DNS domain of Services. It is fixed at first boot. Default: cluster.local.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// ServiceCIDR is the range of Service addresses: IPv4 from /12 to /27, IPv6 from /64 to /123, or one
	// of each with a comma between them. It is fixed at first boot. Default: 10.43.0.0/16.
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// PodCIDR is the range of Pod addresses, with the families of ServiceCIDR in the same order. Each node
	// takes a /24 of IPv4 (from /8 to /24) and a /64 of IPv6 (from /48 to /64). It must not overlap
	// ServiceCIDR, and is fixed at first boot. Default: 10.42.0.0/16.
	PodCIDR string `json:"podCIDR,omitempty"`
	// Flannel adjusts the network that joins the nodes' pods.
	Flannel Flannel `json:"flannel,omitzero"`
	// VIP asks for floating addresses.
	VIP VIP `json:"vip,omitzero"`
	// ResolvConf is the absolute path of the file that names the upstream DNS servers. Default: detected.
	ResolvConf string `json:"resolvConf,omitempty"`
	// Registries says where images come from.
	Registries Registries `json:"registries,omitzero"`
	// CredentialProvider gives the kubelet programs that fetch registries' credentials.
	CredentialProvider CredentialProvider `json:"credentialProvider,omitzero"`
	// NodeLabels are kept on the Node. A label that is taken out of here is removed from the Node.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Kubeconfig asks for an extra copy of the admin kubeconfig.
	Kubeconfig Kubeconfig `json:"kubeconfig,omitzero"`
	// APIServer adjusts kube-apiserver.
	APIServer Component `json:"apiServer,omitzero"`
	// ControllerManager adjusts kube-controller-manager.
	ControllerManager Component `json:"controllerManager,omitzero"`
	// Scheduler adjusts kube-scheduler.
	Scheduler Component `json:"scheduler,omitzero"`
	// Kubelet adjusts the kubelet.
	Kubelet Component `json:"kubelet,omitzero"`
	// KubeProxy adjusts kube-proxy.
	KubeProxy Component `json:"kubeProxy,omitzero"`
	// Etcd adjusts etcd.
	Etcd Component `json:"etcd,omitzero"`
}

// Flannel adjusts the pod network.
type Flannel struct {
	// Backend is "vxlan", or "host-gw" for nodes that share a link. It is fixed at first boot. Default: vxlan.
	Backend string `json:"backend,omitempty"`
}

// VIP describes the floating addresses that kube-vip announces from the servers.
type VIP struct {
	// Address is a free address on the servers' network, at which the API is always reached.
	Address string `json:"address,omitempty"`
	// Pool lists the addresses for LoadBalancer Services. An item is one address, "first-last" or a CIDR range.
	Pool []string `json:"pool,omitempty"`
	// Interface is this server's link for those addresses. Default: that of the node's address.
	Interface string `json:"interface,omitempty"`
	// Image is the kube-vip image. Default: the release that this build was tested with.
	Image string `json:"image,omitempty"`
}

// Registries says where images come from.
type Registries struct {
	// File is the absolute path of the file of mirrors and credentials. Default: /etc/keelson/registries.yaml, if it is there.
	File string `json:"file,omitempty"`
	// Fallback says whether a registry is itself asked when its mirrors fail. Default: true.
	Fallback *bool `json:"fallback,omitempty"`
	// System is a registry, with or without a path, that takes the place of the registry in the names of the outside
	// images that Keelson chooses.
	System string `json:"system,omitempty"`
}

// CredentialProvider names the kubelet's image credential provider plugins. Set both fields or neither.
type CredentialProvider struct {
	// Config is the absolute path of a CredentialProviderConfig, or of a directory of them.
	Config string `json:"config,omitempty"`
	// BinDir is the absolute path of the directory that holds the plugins.
	BinDir string `json:"binDir,omitempty"`
}

// Kubeconfig describes an extra copy of the admin kubeconfig.
type Kubeconfig struct {
	// Path is the absolute path of the copy, outside /etc/kubernetes and the data directory. Default: no copy.
	Path string `json:"path,omitempty"`
	// Mode is the copy's permissions. It needs Path. Default: 0600.
	Mode FileMode `json:"mode,omitempty"`
	// Group is the name or number of the group that owns the copy. It needs Path.
	Group string `json:"group,omitempty"`
}

// Component adjusts one Kubernetes component.
type Component struct {
	// ExtraArgs are command-line arguments, each written "--name=value", "name=value" or "--name". An
	// argument replaces Keelson's default of the same name.
	ExtraArgs []string `json:"extraArgs,omitempty"`
}
