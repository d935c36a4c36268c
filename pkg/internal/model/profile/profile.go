// Package profile defines what a profile is, and validates profiles. Package cli exports these types. The package does no I/O.
package profile

import (
	"fmt"
	"io/fs"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/component"
)

// Default is the name of the profile that applies when neither the config nor the distribution chooses another.
const Default = "default"

// Profile is a named set of settings that the config key profile turns on for a whole cluster.
type Profile struct {
	// Name is a DNS-1123 label that no other profile of the program has.
	Name string
	// APIServerFlags replace the engine's flags of the same name, and keep their order. The user's flags replace them in turn.
	APIServerFlags []Flag
	// KubeletSettings go into the kubelet's config file on every node, in their order.
	KubeletSettings []Setting
	// ConfigFiles are written to a server's NodeLayout.K8sConfigDir. The API server can read all of them.
	ConfigFiles []File
	// SharedSecrets are the same on all servers, in NodeLayout.K8sConfigDir with mode 0600. The API server can read all of
	// them. Each is made once. A flag that names a secret is left out until every server has the secret.
	SharedSecrets []Secret
	// Sysctls are written "key=value". Every node sets them and keeps them in /etc/sysctl.d. A node that cannot set one
	// does not start.
	Sysctls []string
	// RequiresOperator refuses a server whose config turns the operator off.
	RequiresOperator bool
	// RequiresSELinux refuses a node whose config turns SELinux off, or whose host has no policy for containers.
	RequiresSELinux bool
	// KubeletServerTLSBootstrap makes every kubelet ask for its serving certificate by CSR. The operator approves the requests.
	KubeletServerTLSBootstrap bool
	// DisableNodeShell turns the dashboard's node shell off, unless a server's config turns it on.
	DisableNodeShell bool

	// EtcdUser runs etcd as the user "etcd" and not as root.
	EtcdUser bool
	// DisableDefaultTokens makes the operator keep each namespace's default service account from mounting a token.
	DisableDefaultTokens bool
	// Objects renders Kubernetes manifests by file name. Servers apply them as a stack, and delete them when the cluster
	// changes to another profile. It may be nil.
	Objects func(Context) (map[string][]byte, error)

	// The other components' flags follow the rules of APIServerFlags. Each component can read the files that its flags name.
	ControllerManagerFlags, SchedulerFlags, EtcdFlags, KubeletFlags, KubeProxyFlags []Flag
	// APIServerMounts are host paths that the API server sees, beyond the profile's own files.
	APIServerMounts []Mount
	// ContainerdConfig renders TOML that is merged into containerd's config on every node, table by table. It may be nil.
	ContainerdConfig func(Context) ([]byte, error)
}

// Flag is one argument of a component.
type Flag struct {
	// Name has the two dashes, and no value.
	Name  string
	Value string
	From  Source
}

// FlagList is a profile's flags for one component.
type FlagList struct {
	// Field is the list's name in Profile, Program the component's name, and Section the component's key in the config.
	Field, Program, Section string
	Flags                   []Flag
	// OnAgents is set if agents run the component too.
	OnAgents bool
}

// FlagLists returns a profile's flags for each component.
func FlagLists(p Profile) []FlagList {
	return []FlagList{
		{"APIServerFlags", component.APIServer, "apiServer", p.APIServerFlags, false},
		{"ControllerManagerFlags", component.ControllerManager, "controllerManager", p.ControllerManagerFlags, false},
		{"SchedulerFlags", component.Scheduler, "scheduler", p.SchedulerFlags, false},
		{"EtcdFlags", component.Etcd, "etcd", p.EtcdFlags, false},
		{"KubeletFlags", component.Kubelet, "kubelet", p.KubeletFlags, true},
		{"KubeProxyFlags", component.KubeProxy, "kubeProxy", p.KubeProxyFlags, true},
	}
}

// Mount is a file or directory of the host that a pod sees at the same path.
type Mount struct {
	// Path is absolute, and must exist on every server.
	Path     string
	Writable bool
}

// Setting is one value in the kubelet's config file.
type Setting struct {
	// Key is a field of KubeletConfiguration, with dots between levels.
	Key string
	// Value is one line: the text itself for a string field, and YAML for any other field.
	Value string
	// From cannot be FromSecret, because agents have no secrets. With FromFile, the file must have OnAgents.
	From Source
}

// Source says what the Value of a flag or setting stands for.
type Source int

// The sources.
const (
	FromValue Source = iota
	FromFile
	FromSecret
	FromNode
)

// The facts that FromNode can name.
const (
	FactCAFile      = "caFile"
	FactNodeName    = "nodeName"
	FactNodeAddress = "nodeAddress"
)

// File is a file on each server, or on every node.
type File struct {
	// Name is a bare file name that the engine does not use.
	Name string
	Kind FileKind
	// Render must be pure. It runs whenever the program starts.
	Render func(Context) ([]byte, error)
	// OnAgents puts the file on agents too. Only a plain file can have it.
	OnAgents bool
}

// FileKind says what a file is, and so how it is checked and who may read it.
type FileKind int

// The kinds of files.
const (
	Plain FileKind = iota
	AuditPolicy
	Admission
	Encryption
	Authentication
)

// Mode returns the permissions for a file of this kind.
func Mode(kind FileKind) fs.FileMode {
	if kind == Plain {
		return 0o644
	}
	return 0o600
}

// Secret is a file that all servers share.
type Secret struct {
	// Name is a bare file name that the engine does not use. Profiles that use one name share the secret.
	Name string
	// Mint makes the content, of 1 to 65,536 bytes. Servers that race may each call it; one result is kept.
	Mint func() ([]byte, error)
	// Replaces names the secret of an earlier build that this one succeeds. Until every server has this secret, the earlier
	// secret is used in its place. After that, the earlier secret leaves NodeLayout.K8sConfigDir. It may be empty.
	Replaces string
}

// InUse returns the file name that stands for one of a profile's secrets: its own name, or the name of the secret that it
// replaces. It returns "" if neither is in shared, which holds the secrets that every server has.
func InUse(p Profile, name string, shared map[string][]byte) string {
	if shared[name] != nil {
		return name
	}
	for _, secret := range p.SharedSecrets {
		if secret.Name == name && shared[secret.Replaces] != nil {
			return secret.Replaces
		}
	}
	return ""
}

// Context is what a profile's functions know.
type Context struct {
	// KubernetesVersion is vMAJOR.MINOR.PATCH, with the build's pre-release suffix if it has one. During a minor upgrade it
	// is the earlier version, until the upgrade is committed.
	KubernetesVersion string
	// ConfigDir is the node's NodeLayout.K8sConfigDir, which holds the profile's files.
	ConfigDir string

	// secretPaths is a pointer so that contexts stay comparable.
	secretPaths *map[string]string
}

// SecretPath returns the path of a shared secret. It is empty until every server has the secret, and always on an agent.
func (c Context) SecretPath(name string) string {
	if c.secretPaths == nil {
		return ""
	}
	return (*c.secretPaths)[name]
}

// WithSecrets returns a context that knows these paths of shared secrets, by name.
func WithSecrets(c Context, paths map[string]string) Context {
	c.secretPaths = &paths
	return c
}

// Find returns the profile with this name. Every program has a profile named Default.
func Find(profiles []Profile, name string) (Profile, bool) {
	if i := slices.IndexFunc(profiles, func(p Profile) bool { return p.Name == name }); i >= 0 {
		return profiles[i], true
	}
	return Profile{Name: Default}, name == Default
}

// MaxSecretSize keeps all of a profile's secrets within one transaction of etcd.
const MaxSecretSize = 64 << 10

// Mint makes one of a profile's secrets. It checks the content now, because the secret can never be made again.
func Mint(p Profile, secret Secret) ([]byte, error) {
	content, err := secret.Mint()
	if err == nil && (len(content) == 0 || len(content) > MaxSecretSize) {
		err = fmt.Errorf("it made %d bytes, and must make 1 to %d", len(content), MaxSecretSize)
	} else if err == nil && slices.Contains(p.APIServerFlags, Flag{EncryptionFlag, secret.Name, FromSecret}) {
		_, err = parseProviders(content)
	}
	if err != nil {
		return nil, fmt.Errorf("profile %q: Mint of the secret %s: %w", p.Name, secret.Name, err)
	}
	return content, nil
}
