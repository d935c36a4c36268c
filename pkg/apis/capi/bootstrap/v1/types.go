package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KeelsonConfig says how one Machine becomes a node. It is read once: a later change does not reach the machine.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].status"
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].reason"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type KeelsonConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              KeelsonConfigSpec   `json:"spec,omitzero"`
	Status            KeelsonConfigStatus `json:"status,omitzero"`
}

// KeelsonConfigSpec is what a machine is given.
// +kubebuilder:validation:XValidation:rule="!has(self.download) || !has(self.installCommands)",message="installCommands take the place of download; remove one of them"
// +kubebuilder:validation:XValidation:rule="!has(self.download) || !self.download.url.contains('{version}') || has(self.version)",message="download.url has {version}, so set version"
// +kubebuilder:validation:XValidation:rule="!has(self.config) || !has(self.configFile)",message="configFile takes the place of config; remove one of them, or use configPatches"
type KeelsonConfigSpec struct {
	// Version is the release of Keelson that the machine must have. Its Kubernetes must always be the Machine's version.
	// +kubebuilder:validation:Pattern=`^v[0-9][0-9A-Za-z.+-]*$`
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version,omitempty"`
	// Download says where the keelson binary comes from. Without it and installCommands, the machine's image must have the file.
	Download *Download `json:"download,omitempty"`
	// Format is that of the bootstrap data.
	// +kubebuilder:validation:Enum=cloud-config;ignition
	// +kubebuilder:default=cloud-config
	Format string `json:"format,omitempty"`
	// HostnameFromMachine gives the host and its Node the name of the Machine.
	HostnameFromMachine bool `json:"hostnameFromMachine,omitempty"`
	// Config is the node's config.
	Config NodeConfig `json:"config,omitzero"`
	// ConfigFile takes its place with a whole config file.
	ConfigFile *ConfigFile `json:"configFile,omitempty"`
	// AddressCommands find the addresses that differ from machine to machine.
	AddressCommands AddressCommands `json:"addressCommands,omitzero"`
	// Registries become the node's registries.yaml.
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=host
	Registries []Registry `json:"registries,omitempty"`
	// S3SecretName names a Secret for the bucket of a server's snapshots. It has aws_access_key_id and aws_secret_access_key, and may have
	// ca.crt, which the endpoint's certificate is then checked with.
	// +kubebuilder:validation:Pattern=`^[a-z0-9][a-z0-9.-]*$`
	// +kubebuilder:validation:MaxLength=253
	S3SecretName string `json:"s3SecretName,omitempty"`
	// ConfigPatches change the config, in their order.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	ConfigPatches []Patch `json:"configPatches,omitempty"`
	// Files are written before any command runs.
	// +kubebuilder:validation:MaxItems=200
	// +listType=map
	// +listMapKey=path
	Files []File `json:"files,omitempty"`
	// PreInstallCommands run first. Each is a script for sh, run as root, and one that fails ends the bootstrap.
	// +kubebuilder:validation:MaxItems=200
	// +listType=atomic
	PreInstallCommands []string `json:"preInstallCommands,omitempty"`
	// InstallCommands take the place of the download, and must leave keelson on the PATH.
	// +kubebuilder:validation:MaxItems=200
	// +listType=atomic
	InstallCommands []string `json:"installCommands,omitempty"`
	// PostInstallCommands run once the node has registered.
	// +kubebuilder:validation:MaxItems=200
	// +listType=atomic
	PostInstallCommands []string `json:"postInstallCommands,omitempty"`
}

// ConfigFile is a node's config as a file has it, with apiVersion and kind.
// +kubebuilder:validation:XValidation:rule="has(self.content) != has(self.contentFrom)",message="give either content or contentFrom"
type ConfigFile struct {
	// Content is its YAML.
	Content string `json:"content,omitempty"`
	// ContentFrom takes that from a Secret.
	ContentFrom *Source `json:"contentFrom,omitempty"`
}

// AddressCommands are scripts for sh, which run on the machine before its node starts. Each prints the value of the config's key of its name.
type AddressCommands struct {
	NodeIP           string `json:"nodeIP,omitempty"`
	ExternalIP       string `json:"externalIP,omitempty"`
	AdvertiseAddress string `json:"advertiseAddress,omitempty"`
	BindAddress      string `json:"bindAddress,omitempty"`
}

// Registry is one that images come from, or a mirror.
type Registry struct {
	// Host has its port, if that is not the usual one.
	// +required
	// +kubebuilder:validation:Pattern=`^(\*|[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?)$`
	// +kubebuilder:validation:MaxLength=260
	Host string `json:"host"`
	// Mirrors are URLs that are asked first, in their order.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Mirrors []string `json:"mirrors,omitempty"`
	// SecretName names a Secret with username and password, or with a .dockerconfigjson that has this host. It may also, or only,
	// have ca.crt, and tls.crt with tls.key.
	// +kubebuilder:validation:Pattern=`^[a-z0-9][a-z0-9.-]*$`
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName,omitempty"`
}

// Download is where a machine gets the keelson binary.
type Download struct {
	// URL is its address, in which {version}, {kubernetes} and {arch} are filled in. A password belongs in the file /root/.netrc.
	// +required
	// +kubebuilder:validation:Pattern=`^https?://[^@/\s]+/\S*$`
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
	// SHA256 has its checksums. With https, the default is what the .sha256 file beside it says.
	SHA256 Checksums `json:"sha256,omitzero"`
}

// Checksums has one for each architecture.
type Checksums struct {
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	AMD64 string `json:"amd64,omitempty"`
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	ARM64 string `json:"arm64,omitempty"`
}

// Patch changes a config. Its paths start below `config`.
// +kubebuilder:validation:XValidation:rule="has(self.patch) != has(self.patchFrom)",message="give either patch or patchFrom"
type Patch struct {
	// Type is StrategicMerge or JSON6902.
	// +kubebuilder:validation:Enum=StrategicMerge;JSON6902
	// +kubebuilder:default=StrategicMerge
	Type string `json:"type,omitempty"`
	// Patch is its YAML or JSON.
	// +kubebuilder:validation:MaxLength=65536
	Patch string `json:"patch,omitempty"`
	// PatchFrom takes that from a Secret, for a patch with credentials.
	PatchFrom *Source `json:"patchFrom,omitempty"`
}

// File is one to write.
// +kubebuilder:validation:XValidation:rule="!has(self.content) || !has(self.contentFrom)",message="give either content or contentFrom"
type File struct {
	// Path is absolute.
	// +required
	// +kubebuilder:validation:Pattern=`^/[^\x00-\x1f]*[^/\x00-\x1f]$`
	// +kubebuilder:validation:MaxLength=1024
	Path string `json:"path"`
	// Owner is USER or USER:GROUP, by the names that the machine's image has.
	// +kubebuilder:validation:Pattern=`^[A-Za-z_][A-Za-z0-9_.-]*(:[A-Za-z_][A-Za-z0-9_.-]*)?$`
	// +kubebuilder:default="root:root"
	Owner string `json:"owner,omitempty"`
	// Permissions are octal, in quotes. The default is "0644", and "0600" for a file from a Secret.
	// +kubebuilder:validation:Pattern=`^0?[0-7]{3}$`
	Permissions string `json:"permissions,omitempty"`
	// Encoding is what the content is to be decoded from.
	// +kubebuilder:validation:Enum=base64;gzip;gzip+base64
	Encoding string `json:"encoding,omitempty"`
	// Content is the file's.
	Content string `json:"content,omitempty"`
	// ContentFrom takes that from a Secret.
	ContentFrom *Source `json:"contentFrom,omitempty"`
}

// Source is where a value is kept.
type Source struct {
	// +required
	Secret SecretKey `json:"secret"`
}

// SecretKey is one value of a Secret in the same namespace.
type SecretKey struct {
	// +required
	// +kubebuilder:validation:Pattern=`^[a-z0-9][a-z0-9.-]*$`
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key"`
}

// KeelsonConfigStatus is what has become of one.
type KeelsonConfigStatus struct {
	// Ready is set once the bootstrap data is there.
	Ready bool `json:"ready,omitempty"`
	// Initialization says the same, as Cluster API reads it.
	Initialization Initialization `json:"initialization,omitzero"`
	// DataSecretName names the Secret that has it.
	DataSecretName string `json:"dataSecretName,omitempty"`
	// FailureReason is set while the data cannot be made from what was given.
	FailureReason string `json:"failureReason,omitempty"`
	// FailureMessage says what to correct.
	FailureMessage string `json:"failureMessage,omitempty"`
	// ObservedGeneration is the one that this status is about.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Ready, TokenValid and Paused.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Initialization is Cluster API's.
type Initialization struct {
	DataSecretCreated bool `json:"dataSecretCreated,omitempty"`
}

// KeelsonConfigTemplate is what a MachineDeployment makes its KeelsonConfigs from.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1"
type KeelsonConfigTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	// +required
	Spec KeelsonConfigTemplateSpec `json:"spec"`
}

// KeelsonConfigTemplateSpec holds the template.
type KeelsonConfigTemplateSpec struct {
	// +required
	Template KeelsonConfigTemplateResource `json:"template"`
}

// KeelsonConfigTemplateResource is the template.
type KeelsonConfigTemplateResource struct {
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`
	Spec       KeelsonConfigSpec    `json:"spec,omitzero"`
}

// KeelsonConfigList is a list of them.
// +kubebuilder:object:root=true
type KeelsonConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []KeelsonConfig `json:"items"`
}

// KeelsonConfigTemplateList is a list of them.
// +kubebuilder:object:root=true
type KeelsonConfigTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []KeelsonConfigTemplate `json:"items"`
}
