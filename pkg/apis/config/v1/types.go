// Package v1 is the shape of Keelson's configuration file. It holds types only and imports nothing but the
// standard library. A key keeps its name and meaning for as long as this version exists.
//
// The JSON Schema and the tables of docs/reference/config-keys.md are generated from the fields' comments. The markers
// among those are for the CRDs of Cluster API, which embed Spec.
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
	// DataDir is the absolute path, without `:` or `,`, of the directory that holds all state that cannot be derived. It
	// cannot be a system directory such as `/var/lib` itself, nor within `/proc`, `/sys`, `/dev`, `/etc/kubernetes`,
	// `/var/lib/kubelet` or `/run/keelson`. To move it: `keelson stop`, move the directory, set this key, start again.
	// Default: `/var/lib/keelson`.
	DataDir string `json:"dataDir,omitempty"`
	// NodeName is a DNS name of at most 63 characters. Fixed at first boot. Default: the host name in lower case.
	NodeName string `json:"nodeName,omitempty"`
	// NodeIP is the unicast address at which others reach this node, or one of each family with a comma between
	// them; not loopback or link-local, and outside `podCIDR`, `serviceCIDR` and the `vip` addresses. Default: detected.
	NodeIP string `json:"nodeIP,omitempty"`
	// AdvertiseAddress is the address at which pods reach this API server, through the Service `kubernetes`. It is of the
	// primary family, and goes into the certificate. Other nodes still use `nodeIP`. Default: the node's address.
	AdvertiseAddress string `json:"advertiseAddress,omitempty"`
	// BindAddress is the only address at which the API server, the node API and the kubelet listen. It is also the
	// node's address. The node API answers at 127.0.0.1 too. It rules out `vip.address`, and a change takes a restart of the supervisor. Default: all.
	BindAddress string `json:"bindAddress,omitempty"`
	// ExternalIP is the address, or one of each family, that the Node lists as its `ExternalIP`. It goes into a
	// server's certificates. See docs/install/components.md#run-in-a-cloud.
	ExternalIP string `json:"externalIP,omitempty"`
	// BalancerPort is the port of 127.0.0.1 through which the node's components reach the API servers. Default: `6444`.
	BalancerPort int `json:"balancerPort,omitempty"`
	// Server is any server of the cluster to join: `https://HOST:9345` or just `HOST`, with an IPv6 address in
	// brackets. A new server without it starts a cluster.
	Server string `json:"server,omitempty"`
	// Token lets this node join. On the server that starts the cluster, it is one of your choice that lets servers
	// and agents join.
	Token string `json:"token,omitempty"`
	// TokenFile is the absolute path of a file that holds `token`, which keeps it out of the process list. Set only one of the two.
	TokenFile string `json:"tokenFile,omitempty"`
	// AgentToken is a token of your choice that lets only agents join. It must differ from `token`.
	AgentToken string `json:"agentToken,omitempty"`
	// AgentTokenFile is the absolute path of a file that holds `agentToken`. It must be there at every start.
	AgentTokenFile string `json:"agentTokenFile,omitempty"`
	// TLSSANs lists extra DNS names, wildcards (`"*.example.com"`, in quotes) and IP addresses for the API server's certificate.
	TLSSANs []string `json:"tlsSANs,omitempty"`
	// Profile is the cluster's security profile; the stock ones are `default`, `cis` and `hardened`. See docs/secure/harden.md.
	// Default: `default`.
	Profile string `json:"profile,omitempty"`
	// Operator says whether this server takes part in running the operator. See docs/start/terms.md#the-operator. Default: `true`.
	Operator *bool `json:"operator,omitempty"`
	// SELinux says whether containerd confines containers with SELinux. The flag takes a value too. See
	// docs/secure/selinux.md. Default: as the profile requires.
	SELinux *bool `json:"selinux,omitempty"`
	// Disable lists the stacks to leave out and remove, such as `coredns`. It also takes `kube-proxy`, `scheduler`, `load-balancer`, and
	// `network-policy` to stop enforcing NetworkPolicy. See docs/run/stacks.md.
	Disable []string `json:"disable,omitempty"`
	// Enable lists the stacks to install that are not there by default: `ingress`, `nfs` and `control-plane-metrics`. `disable` wins over it.
	Enable []string `json:"enable,omitempty"`
	// Stacks are the `values` and `patches` of stacks, by their names. See docs/run/stacks.md#set-values-and-patches.
	Stacks map[string]Stack `json:"stacks,omitempty"`
	// Charts are Helm charts to install, by the names of their releases. Their values are never shown. See docs/run/manifests.md#install-a-helm-chart.
	Charts map[string]Chart `json:"charts,omitempty"`
	// CNI is the pod network: `flannel`, `cilium`, or `none` for one that you install. Fixed at first boot. See
	// docs/install/network.md#use-cilium. Default: `flannel`.
	CNI string `json:"cni,omitempty"`
	// ClusterDomain is the DNS domain of Services. Fixed at first boot. Default: `cluster.local`.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// ClusterDNS is the address of the Service `kube-dns`, within the first range of `serviceCIDR`. Fixed at first
	// boot. Default: the tenth of that range.
	ClusterDNS string `json:"clusterDNS,omitempty"`
	// ServiceCIDR is the range of Services: IPv4 from /12 to /27, IPv6 from /64 to /123, or one of each with a comma
	// between them. Fixed at first boot. Default: `10.43.0.0/16`.
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// PodCIDR is the range of Pods: IPv4 from /8 to /24, IPv6 from /48 to /64, or one of each, in the order of
	// `serviceCIDR` and not overlapping it. Each node takes a /24 and a /64. Fixed at first boot. Default: `10.42.0.0/16`.
	PodCIDR string `json:"podCIDR,omitempty"`
	// NodePortRange is the ports that Services may take, as `FIRST-LAST`. A Service that takes one of the node's own
	// cuts that part of it off. Default: `30000-32767`.
	NodePortRange string `json:"nodePortRange,omitempty"`
	// RoutedNetworks lists the networks outside the cluster that may reach pods and Services by routing through a node. See
	// docs/run/network-policy.md#let-a-lan-route-to-pods.
	RoutedNetworks []string `json:"routedNetworks,omitempty"`
	// Flannel adjusts the network that joins the nodes' pods.
	Flannel Flannel `json:"flannel,omitzero"`
	// LoadBalancer adjusts how LoadBalancer Services are served on the nodes' own addresses. See docs/run/expose.md.
	LoadBalancer LoadBalancer `json:"loadBalancer,omitzero"`
	// VIP asks for floating addresses. See docs/install/floating-addresses.md.
	VIP VIP `json:"vip,omitzero"`
	// ResolvConf is the absolute path of the file that names the upstream DNS servers. Default: detected.
	ResolvConf string `json:"resolvConf,omitempty"`
	// Registries says where images come from.
	Registries Registries `json:"registries,omitzero"`
	// CredentialProvider gives the kubelet programs that fetch registries' credentials.
	CredentialProvider CredentialProvider `json:"credentialProvider,omitzero"`
	// Proxy is for image pulls alone.
	Proxy Proxy `json:"proxy,omitzero"`
	// PauseImage is the image that holds a new pod's namespaces. Default: the built-in one.
	PauseImage string `json:"pauseImage,omitempty"`
	// Runtimes are more container runtimes: by the `handler` of a RuntimeClass that you create, the absolute path of a
	// program that works like runc, or of a shim, whose name starts with `containerd-shim-`.
	Runtimes map[string]string `json:"runtimes,omitempty"`
	// DefaultRuntime is the runtime of the pods that name no RuntimeClass: one that the node has found, or one from `runtimes` or a
	// drop-in. See docs/install/runtimes.md. Default: `runc`.
	DefaultRuntime string `json:"defaultRuntime,omitempty"`
	// Snapshotter is how containerd keeps layers: `overlayfs`, or `native`, which copies them and works on any file
	// system. Default: `overlayfs`.
	Snapshotter string `json:"snapshotter,omitempty"`
	// RuntimeEndpoint is the absolute path of the socket of a containerd that you run, in place of the built-in one.
	// See docs/install/components.md#use-your-own-containerd.
	RuntimeEndpoint string `json:"runtimeEndpoint,omitempty"`
	// CloudProvider hands the nodes to a cloud's controller manager.
	CloudProvider CloudProvider `json:"cloudProvider,omitzero"`
	// AuditPolicy is the absolute path of an audit policy, which takes the place of the profile's. The log is
	// `/var/log/kubernetes/audit/audit.log`. A reload after a change to it restarts the API server.
	AuditPolicy string `json:"auditPolicy,omitempty"`
	// OIDC lets people sign in with an OpenID provider's tokens.
	OIDC OIDC `json:"oidc,omitzero"`
	// Workloads says whether this server takes ordinary pods. Without them it has the taint
	// `node-role.kubernetes.io/control-plane:NoSchedule`; those that run already stay. Default: `true`.
	Workloads *bool `json:"workloads,omitempty"`
	// NodeTaints lists taints, each `KEY=VALUE:EFFECT` or `KEY:EFFECT`, that the Node has from its first moment. A server
	// follows later changes; an agent may not, and warns with the command to run. No node is healthy until one takes
	// CoreDNS, which tolerates `CriticalAddonsOnly`.
	NodeTaints []string `json:"nodeTaints,omitempty"`
	// NodeLabels are labels that are kept on the Node, and removed when taken out. Write `""` for an empty value; a
	// null one is skipped with a warning. An agent may set only those labels of `kubernetes.io` and `k8s.io` that
	// Kubernetes allows a kubelet.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Kubeconfig asks for an extra copy of the admin kubeconfig.
	Kubeconfig Kubeconfig `json:"kubeconfig,omitzero"`
	// Snapshots says when and where this server saves the cluster's data. See docs/maintain/back-up.md.
	Snapshots Snapshots `json:"snapshots,omitzero"`
	// Upgrades says which builds this node takes. See docs/maintain/upgrade.md.
	Upgrades Upgrades `json:"upgrades,omitzero"`
	// MaxGracePeriod is the longest that a pod gets to end when the node stops, from `1s` to `25m`. Above `3m30s`, raise the
	// time-out of the systemd units too. See docs/maintain/reboot.md#how-a-node-stops. Default: `3m`.
	MaxGracePeriod string `json:"maxGracePeriod,omitempty"`
	// Certificates adjusts the cluster's certificates. See docs/secure/certificates.md.
	Certificates Certificates `json:"certificates,omitzero"`
	// Dashboard adjusts the pages that this server serves. See docs/maintain/dashboard.md.
	Dashboard Dashboard `json:"dashboard,omitzero"`
	// MetricsAddress is the `ADDRESS:PORT` or `:PORT` at which the supervisor serves `/metrics`, to anyone and without TLS.
	// See docs/maintain/monitor.md#scrape-metrics. Default: none.
	MetricsAddress string `json:"metricsAddress,omitempty"`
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

// Snapshots says when and where a server saves the cluster's data.
type Snapshots struct {
	// Schedule is five cron fields in the host's time zone, `@daily`, `@every 6h` or the like, in quotes; or `off`.
	// Default: `0 */12 * * *`.
	Schedule string `json:"schedule,omitempty"`
	// Retention is how many scheduled snapshots, and how many from upgrades, this server keeps in each place. Default: `5`.
	Retention int `json:"retention,omitempty"`
	// KeepDaily also keeps the last scheduled snapshot of each of so many days, in UTC. Default: `7`, or none if `retention` is set.
	KeepDaily int `json:"keepDaily,omitempty"`
	// KeepWeekly does the same for weeks. Default: `4`, or none if `retention` is set.
	KeepWeekly int `json:"keepWeekly,omitempty"`
	// Dir is the absolute path of their directory. Default: `snapshots` in `dataDir`.
	Dir string `json:"dir,omitempty"`
	// Name is what their file names start with: at most 63 lower-case letters, digits, `-` and `.`. Default: `snapshot`.
	Name string `json:"name,omitempty"`
	// Compress says whether they are compressed. Default: `true`.
	Compress *bool `json:"compress,omitempty"`
	// S3 asks for a copy of each in a bucket.
	S3 S3 `json:"s3,omitzero"`
}

// S3 is a place in a bucket.
type S3 struct {
	// Endpoint is `HOST[:PORT]`, or that after `http://` for a server without TLS. Default: `s3.amazonaws.com`.
	Endpoint string `json:"endpoint,omitempty"`
	// CAFile is the absolute path of the certificates that the endpoint's is checked with. Default: the host's.
	CAFile string `json:"caFile,omitempty"`
	// InsecureSkipVerify says whether any certificate is taken from the endpoint. Whoever poses as it can then drop snapshots, though not read them. Default: `false`.
	InsecureSkipVerify *bool `json:"insecureSkipVerify,omitempty"`
	// Region is that of the bucket. Default: the endpoint is asked.
	Region string `json:"region,omitempty"`
	// Bucket is the name of a bucket that exists. The other keys need it.
	Bucket string `json:"bucket,omitempty"`
	// BucketLookup says where requests name the bucket: `dns` in the host's name, or `path`. Default: `auto`, which is `dns` for AWS,
	// Google and Alibaba.
	BucketLookup string `json:"bucketLookup,omitempty"`
	// Folder is the path in the bucket. Default: its top.
	Folder string `json:"folder,omitempty"`
	// CredentialsFile is the absolute path of a file with `aws_access_key_id` and `aws_secret_access_key`. It is read at each use.
	// Default: the role of the EC2 instance.
	CredentialsFile string `json:"credentialsFile,omitempty"`
}

// Upgrades says which builds a node takes.
type Upgrades struct {
	// PublicKey is a minisign public key: the line that starts with `RW`. `keelson upgrade` then takes only files that it has signed.
	PublicKey string `json:"publicKey,omitempty"`
	// Timeout is how long a new build has to become healthy, from `30s` to `24h`. Default: `10m`.
	Timeout string `json:"timeout,omitempty"`
}

// Certificates adjusts a cluster's certificates.
type Certificates struct {
	// Lifetime is that of the nodes' certificates, from `3m` to `365d`. They are renewed after two thirds of it. Default: `365d`.
	Lifetime string `json:"lifetime,omitempty"`
	// CAFile is the absolute path of a CA's certificate, which becomes the cluster's at its first boot. Default: a new one.
	CAFile string `json:"caFile,omitempty"`
	// CAKeyFile is the absolute path of its key. Set both keys or neither. The files are needed only at the first boot.
	CAKeyFile string `json:"caKeyFile,omitempty"`
}

// Dashboard adjusts the pages that a server with the operator serves.
type Dashboard struct {
	// Address is the `ADDRESS:PORT` or `:PORT` at which it listens, or `off`. Default: port 9348 of `bindAddress`, or of all addresses.
	Address string `json:"address,omitempty"`
	// NodeShell says whether administrators may open a root shell on a node. Default: `true`, unless the profile disables it.
	NodeShell *bool `json:"nodeShell,omitempty"`
	// CertFile is the absolute path of a certificate that browsers trust. It is read at each connection. Default: one from the cluster's CA.
	CertFile string `json:"certFile,omitempty"`
	// KeyFile is the absolute path of its key. Set both keys or neither.
	KeyFile string `json:"keyFile,omitempty"`
}

// CloudProvider describes a cloud's controller manager, which you install as a chart or a manifest.
type CloudProvider struct {
	// Name is `external`: new nodes then wait, tainted, for that controller manager. Default: none.
	Name string `json:"name,omitempty"`
	// Config is the absolute path of a file that is kept, as `cloud.conf`, in the Secret `cloud-config` in `kube-system`.
	Config string `json:"config,omitempty"`
}

// OIDC describes one provider. Give every server the same.
type OIDC struct {
	// IssuerURL is the provider's `https` address.
	IssuerURL string `json:"issuerURL,omitempty"`
	// ClientID is the audience that tokens must have. Set it and `issuerURL`, or neither.
	ClientID string `json:"clientID,omitempty"`
	// CAFile is the absolute path of the certificates that the provider's is checked with. Default: the host's.
	CAFile string `json:"caFile,omitempty"`
	// UsernameClaim is the claim that names the user. Default: `sub`.
	UsernameClaim string `json:"usernameClaim,omitempty"`
	// GroupsClaim is the claim that lists the user's groups. Default: none.
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// Prefix stands before the names of users and groups; `-` means none. Default: `oidc:`.
	Prefix string `json:"prefix,omitempty"`
}

// Stack adjusts a stack.
type Stack struct {
	// Values are settings that the stack knows.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Type=object
	Values map[string]any `json:"values,omitempty"`
	// Patches are parts of objects, each with `kind` and `metadata.name`, that are laid over the stack's.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Type=array
	Patches []map[string]any `json:"patches,omitempty"`
}

// Chart is a release of a Helm chart.
type Chart struct {
	// Chart is the absolute path of an archive, `oci://HOST/PATH`, or a name in `repository`.
	Chart string `json:"chart,omitempty"`
	// Repository is the URL of a chart repository.
	Repository string `json:"repository,omitempty"`
	// Version is the exact version of a chart that is not an archive.
	Version string `json:"version,omitempty"`
	// Namespace is that of the release, and is made if need be. Default: `default`.
	Namespace string `json:"namespace,omitempty"`
	// ValuesFile is the absolute path of a file of values.
	ValuesFile string `json:"valuesFile,omitempty"`
	// Values are laid over those of `valuesFile`.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Type=object
	Values map[string]any `json:"values,omitempty"`
	// Patches are parts of objects, each with `kind` and `metadata.name`, that are laid over the chart's.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Type=array
	Patches []map[string]any `json:"patches,omitempty"`
}

// Flannel adjusts the pod network.
type Flannel struct {
	// Backend is `vxlan`, or `host-gw` if all nodes are on one link. Fixed at first boot. Default: `vxlan`.
	Backend string `json:"backend,omitempty"`
}

// LoadBalancer adjusts how LoadBalancer Services are served on the nodes' own addresses.
type LoadBalancer struct {
	// Addresses says which of the nodes' addresses are used: `private`, or `all` with the public ones. Default: `private`; but none
	// with the profiles `cis` and `hardened`, and in a cluster that was created before this key existed.
	Addresses string `json:"addresses,omitempty"`
}

// VIP describes the floating addresses that kube-vip announces from the servers.
type VIP struct {
	// Address is a floating address for the API: a free one on the servers' network.
	Address string `json:"address,omitempty"`
	// Pool lists the addresses for LoadBalancer Services. An item is one address, `first-last`, or a CIDR range, which
	// includes its first and last address.
	Pool []string `json:"pool,omitempty"`
	// Interface is the link that carries the floating addresses. Default: that of the node's address.
	Interface string `json:"interface,omitempty"`
	// Image is the image of kube-vip. Default: the tested release.
	Image string `json:"image,omitempty"`
}

// Registries says where images come from.
type Registries struct {
	// File is the absolute path of the file of mirrors and credentials. See docs/reference/registries.md.
	// Default: `/etc/keelson/registries.yaml`, if it is there.
	File string `json:"file,omitempty"`
	// Fallback says whether a registry is itself asked when its mirrors fail. Default: `true`.
	Fallback *bool `json:"fallback,omitempty"`
	// System is `HOST[:PORT][/PATH]`, in place of the registry in the names of the outside images that Keelson chooses:
	// `ghcr.io/kube-vip/kube-vip` becomes `HOST/PATH/kube-vip/kube-vip`. `vip.image` wins over it.
	System string `json:"system,omitempty"`
	// Share says whether nodes get images from each other before they ask a registry. See
	// docs/run/images.md#share-images-between-nodes. Default: `false`.
	Share *bool `json:"share,omitempty"`
}

// Proxy says how registries are reached.
type Proxy struct {
	// HTTP is the proxy for pulls over plain HTTP, as `http://USER:PASSWORD@HOST:PORT`. It is never shown. Default: `HTTP_PROXY`.
	HTTP string `json:"http,omitempty"`
	// HTTPS is the proxy for all other pulls. It is never shown. Default: `HTTPS_PROXY`.
	HTTPS string `json:"https,omitempty"`
	// NoProxy lists the hosts, domains and ranges that are reached directly, as the cluster's own always are. Default: `NO_PROXY`.
	NoProxy []string `json:"noProxy,omitempty"`
}

// CredentialProvider names the kubelet's image credential provider plugins.
type CredentialProvider struct {
	// Config is the absolute path of the kubelet's CredentialProviderConfig, or of a directory of them. A reload after a
	// change to it restarts the kubelet.
	Config string `json:"config,omitempty"`
	// BinDir is the absolute path of the directory of the plugins that `config` names. Set both keys or neither.
	BinDir string `json:"binDir,omitempty"`
}

// Kubeconfig describes an extra copy of the admin kubeconfig.
type Kubeconfig struct {
	// Path is the absolute path of an extra copy of the admin kubeconfig, outside `/etc/kubernetes` and `dataDir`. A file
	// of yours at that path is refused, not overwritten. Default: no copy.
	Path string `json:"path,omitempty"`
	// Mode is the copy's permissions, always in octal and at most 0777: `0640`, `"0640"`, `640` and `0o640` are the same.
	// It needs `path`. Default: `0600`.
	Mode FileMode `json:"mode,omitempty"`
	// Group is the name or number of the copy's group. It needs `path`.
	Group string `json:"group,omitempty"`
}

// Component adjusts one Kubernetes component. All have ExtraArgs and ExtraEnv. Only the API server, the controller
// manager and the scheduler, which run as pods, have ExtraMounts, Resources and Image; only the kubelet has Config and
// Path; and only etcd has Metrics. A file that gives one to another component is refused.
type Component struct {
	// ExtraArgs are arguments. See docs/install/components.md.
	ExtraArgs []string `json:"extraArgs,omitempty"`
	// ExtraEnv is environment variables, by name.
	ExtraEnv map[string]string `json:"extraEnv,omitempty"`
	// ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
	ExtraMounts []string `json:"extraMounts,omitempty"`
	// Resources is `cpu` and `memory` under `requests` and `limits`.
	Resources map[string]string `json:"resources,omitempty"`
	// Image is an image to run the component from. Default: the built-in one.
	Image string `json:"image,omitempty"`
	// Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
	// Keelson's and the profile's.
	Config map[string]string `json:"config,omitempty"`
	// Path is the absolute path of another kubelet to run. Default: the built-in one.
	Path string `json:"path,omitempty"`
	// Metrics says whether etcd serves `/metrics` on port 2381 of the node's address, to anyone and without TLS. Default: `false`.
	Metrics *bool `json:"metrics,omitempty"`
}
