package cli

import "keelson.dev/keelson/pkg/internal/model/profile"

// Profile is a named set of settings that the config key profile turns on for a whole cluster.
//
//   - Name is a DNS-1123 label that no other profile has.
//   - APIServerFlags, ControllerManagerFlags, SchedulerFlags, EtcdFlags, KubeletFlags, KubeProxyFlags and KubeletSettings
//     replace the engine's defaults, and keep their order. The user's config replaces them in turn.
//   - ConfigFiles and SharedSecrets are put into each server's NodeLayout.K8sConfigDir. The API server can read all of them,
//     and any other component can read those that its flags name.
//   - APIServerMounts are more host paths for the API server.
//   - ContainerdConfig renders TOML that is merged into containerd's config on every node.
//   - Sysctls, as "key=value", are set on every node and kept in /etc/sysctl.d. A failure stops the node's start.
//     A value that the kubelet would overwrite is refused.
//   - RequiresOperator and RequiresSELinux refuse a node that does without.
//   - KubeletServerTLSBootstrap has kubelets get their serving certificates by CSR.
//   - DisableNodeShell turns the dashboard's node shell off by default.
//   - EtcdUser runs etcd under its own user, and DisableDefaultTokens keeps default service accounts from mounting one.
//   - Objects renders manifests that the servers keep in place, and that go when the profile does.
type Profile = profile.Profile

// ProfileFlag is an argument of a component. Its Name has the two dashes and no value. A boolean flag needs the Value "true"
// or "false". A flag that the component lacks, or that the node relies on, is refused.
type ProfileFlag = profile.Flag

// ProfileMount is a Path of the host that the API server sees at the same path, read-only unless Writable is set. The path
// must exist on every server.
type ProfileMount = profile.Mount

// ProfileSetting is a field of KubeletConfiguration. Its Key has dots between levels. Its Value is one line: the
// text itself for a field that is text, and otherwise YAML.
type ProfileSetting = profile.Setting

// ProfileSource says what the Value of a flag or setting stands for.
type ProfileSource = profile.Source

const (
	// FromValue takes Value as it is.
	FromValue = profile.FromValue
	// FromFile is the path of the profile's file that Value names. For the kubelet and kube-proxy, the file needs OnAgents.
	FromFile = profile.FromFile
	// FromSecret is the path of the profile's secret that Value names. Agents have no secrets, so the kubelet and
	// kube-proxy cannot use it. The flag is left out until every server has the secret.
	FromSecret = profile.FromSecret
	// FromNode is the fact of the node that Value names.
	FromNode = profile.FromNode
)

// The facts that FromNode can name: the path of the cluster's CA certificate, and the node's name and primary address.
const (
	FactCAFile      = profile.FactCAFile
	FactNodeName    = profile.FactNodeName
	FactNodeAddress = profile.FactNodeAddress
)

// ProfileFile is a file of at most 1 MiB on each server, and with OnAgents on every node. Its Name is a bare file name that the
// engine does not use. Render must be pure: it runs whenever the program starts.
type ProfileFile = profile.File

// ProfileFileKind says what a file is. Every kind but FilePlain must be the v1 form of their Kubernetes config.
type ProfileFileKind = profile.FileKind

const (
	// FilePlain is anything, with mode 0644. The other kinds have 0600.
	FilePlain = profile.Plain
	// FileAuditPolicy is a Policy of audit.k8s.io.
	FileAuditPolicy = profile.AuditPolicy
	// FileAdmission is an AdmissionConfiguration.
	FileAdmission = profile.Admission
	// FileEncryption is an EncryptionConfiguration for the resource "secrets". Its providers are put before the
	// engine's key, which stays. So are those in a secret that the flag --encryption-provider-config names.
	FileEncryption = profile.Encryption
	// FileAuthentication is an AuthenticationConfiguration.
	FileAuthentication = profile.Authentication
)

// ProfileSecret is a file with mode 0600 that is the same on all servers. Mint makes its content, of at most 64 KiB.
// Servers that race may each call Mint; one result is kept, and Mint is never called for that Name again.
//
// To rotate a secret, give it a new Name in your next build, and put the old name into Replaces. The old secret stays in use
// until every server has the new one.
type ProfileSecret = profile.Secret

// ProfileContext is what a profile's functions know.
//
//   - KubernetesVersion is vMAJOR.MINOR.PATCH. During a minor upgrade it is the earlier version, until the upgrade is committed.
//   - ConfigDir is the directory that holds the profile's files.
//   - SecretPath(name) is the path of a shared secret. It is empty until every server has the secret.
type ProfileContext = profile.Context
