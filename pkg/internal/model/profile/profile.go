// Package profile owns what a security profile is and the rules that one must keep. It touches nothing.
package profile

import (
	"fmt"
	"io/fs"
	"slices"
)

// Default is the name of the profile that applies when none is chosen.
const Default = "default"

// Profile is a named set of settings that the config key profile turns on for a whole cluster.
type Profile struct {
	// Name is a DNS-1123 label that no other profile of the program has.
	Name string
	// APIServerFlags replace the engine's flags of the same name, and keep their order. The user's replace them in turn.
	APIServerFlags []Flag
	// KubeletSettings go into the kubelet's config file on every node, in their order.
	KubeletSettings []Setting
	// ConfigFiles are written to a server's NodeLayout.K8sConfigDir. The API server can read all of them.
	ConfigFiles []File
	// SharedSecrets are the same on all servers, in NodeLayout.K8sConfigDir with mode 0600. Each is made once, and
	// kept for as long as the cluster lives. A flag that names one is left out until every server has it.
	SharedSecrets []Secret
	// Sysctls are written "key=value". Every node sets them and keeps them in /etc/sysctl.d. One that cannot be set
	// stops the node's start.
	Sysctls []string
	// RequiresOperator refuses a server whose config turns the operator off.
	RequiresOperator bool
	// RequiresSELinux refuses a node whose config turns SELinux off, or whose host has no policy for containers.
	RequiresSELinux bool
	// KubeletServerTLSBootstrap makes every kubelet ask for its serving certificate by CSR. The operator approves them.
	KubeletServerTLSBootstrap bool
	// DisableNodeShell turns the dashboard's node shell off, unless a server's config turns it on.
	DisableNodeShell bool

	// EtcdUser runs etcd as the user "etcd" and not as root.
	EtcdUser bool
	// DisableDefaultTokens has the operator keep each namespace's default service account from mounting a token.
	DisableDefaultTokens bool
	// Objects renders Kubernetes manifests by file name. Servers keep them in place as a stack, and
	// they are deleted when the cluster takes another profile. It may be nil.
	Objects func(Context) (map[string][]byte, error)
}

// Flag is one argument of the API server.
type Flag struct {
	// Name has the two dashes, and no value.
	Name  string
	Value string
	From  Source
}

// Setting is one value in the kubelet's config file.
type Setting struct {
	// Key is a field of KubeletConfiguration, with dots between levels.
	Key string
	// Value is one line: the text itself for a field that is text, and otherwise YAML.
	Value string
	// From is FromValue or FromNode, since agents have no files or secrets of the profile.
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

// File is a file on each server.
type File struct {
	// Name is a bare file name that the engine does not use.
	Name string
	Kind FileKind
	// Render must be pure. It runs whenever the program starts.
	Render func(Context) ([]byte, error)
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

// Mode is that of a file of a kind.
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
}

// Context is what a profile's functions know.
type Context struct {
	// KubernetesVersion is vMAJOR.MINOR.PATCH, with the build's pre-release suffix if it has one.
	KubernetesVersion string
}

// Find returns the profile with a name. Every program has the default one.
func Find(profiles []Profile, name string) (Profile, bool) {
	if i := slices.IndexFunc(profiles, func(p Profile) bool { return p.Name == name }); i >= 0 {
		return profiles[i], true
	}
	return Profile{Name: Default}, name == Default
}

// MaxSecretSize keeps all of a profile's secrets within one transaction of etcd.
const MaxSecretSize = 64 << 10

// Mint makes one of a profile's secrets, and checks it: it can never be made again.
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
