// Package layout is the single source of every path and port on a node. It does no I/O.
package layout

import "path/filepath"

// NodeLayout holds the paths on a node that extensions may rely on.
type NodeLayout struct {
	// ConfDir holds the files that the operator writes.
	ConfDir string
	// DataDir holds everything that cannot be derived.
	DataDir string
	// PKIDir holds certificates and keys under kubeadm's file names.
	PKIDir string
	// KubeconfigDir holds the kubeconfigs of the administrator and the components.
	KubeconfigDir string
	// K8sConfigDir holds the rendered configuration files of the components.
	K8sConfigDir string
	// StaticPodDir holds the manifests that the kubelet runs by itself.
	StaticPodDir string
	// KubeletConfig is the kubelet's configuration file.
	KubeletConfig string
	// AdminConf is the administrator's kubeconfig. Its rights come from RBAC.
	AdminConf string
	// SuperAdminConf is the kubeconfig for emergencies. The supervisor always restores its rights.
	SuperAdminConf string
	// BinDir holds stable names for the payload's programs.
	BinDir string
	// ContainerdConfig is containerd's configuration file.
	ContainerdConfig string
	// ContainerdConfinedSinceStamp is the file that records since when containerd has run confined by SELinux. The file is absent on a
	// node without that confinement.
	ContainerdConfinedSinceStamp string
	// SELinuxLabelStamp is the file that names the policy that last labelled the node's files. The file is absent on a node that no
	// policy has labelled.
	SELinuxLabelStamp string
	// EtcdDataDir holds etcd's database.
	EtcdDataDir string
}

// Layout holds the public paths, and the paths that only the engine uses.
type Layout struct {
	NodeLayout

	Record            string // the settings that were fixed at first boot
	RecordCopy        string // marks KubeconfigDir as ours, and tells the tools where DataDir is
	NodeKey           string // the node's identity; PKIDir has a copy
	View              string // what the node last knew of its cluster
	SecretsDir        string // CA keys and the like; PKIDir has copies
	UnfinishedSecrets string // renamed to SecretsDir when it is complete

	RecoveryKey   string // decrypts the cluster's snapshots
	NoSnapshotYet string // exists until a snapshot may need the recovery key
	SnapshotsDir  string // the default; the config may name another directory
	Maintenance   string // the maintenance settings, for snapshots and upgrades
	PendingDir    string // a pending restore or repair, which the next start carries out
	PendingLock   string // held by the command that creates a pending restore or repair
	TransferDir   string // files on their way to or from a command that another host has asked for
	LastGood      string // the last config that worked, and a change that was rolled back
	Brought       string // the manifests and charts that a server had when it joined
	Imported      string // the images that were imported, and from where
	Refusals      string // the restores that this server will not follow
	RotateMarker  string // if this file exists, the supervisor replaces all certificates
	WorkDir       string // large temporary files, guarded by WorkLock
	WorkLock      string

	VersionsDir         string
	SavedConfigDir      string // the profile's files as each build had them
	ImagesDir           string
	ManifestsDir        string
	VolumesDir          string
	ContainerdRoot      string
	EtcdReserveDir      string // reserves space for etcd on a full disk
	UnfinishedEtcd      string // etcd's data from an interrupted first boot
	CNIConfDir          string
	CNICacheDir         string
	UsualCNIConfDir     string // where other pod networks put their files
	UsualCNIBinDir      string
	SharedCNIConfig     string // the node's CNI config in UsualCNIConfDir
	SharedCNIMarker     string // exists once the node has written SharedCNIConfig
	ContainerdDropInDir string // the copies that containerd reads; in RegistriesDir, because SELinux lets containerd read that
	CiliumDropIn        string
	ResolvConf          string
	RegistriesDir       string // containerd's registry config
	EncryptionConfig    string
	EtcdPKIDir          string // etcd's certificates, when it has a user of its own
	SysctlDropIn        string
	KubeletDir          string
	LogDir              string
	PodLogDir           string
	PodLogLinkDir       string
	AuditLogDir         string // holds the directory that the stock profiles name

	LocalFile    string // the binary from the install script or `service install`; it wins over PackagedFile
	OptFile      string // takes the place of LocalFile on a host whose /usr is read-only, and wins over it
	PackagedFile string
	UnitBinDir   string // a link to BinDir, by which the unit finds the committed build

	RunDir           string // emptied by every boot
	Lock             string
	ControlSocket    string
	JobsDir          string // a socket for each command that another host has asked for
	ChildrenDir      string
	VIPClaims        string // which addresses kube-vip may have put on the host
	SharedBinDir     string // a link to BinDir that is the same on nodes with different data directories
	SharedVolumesDir string // like SharedBinDir, for VolumesDir
	PodKubeconfig    string // points a pod on the host's network at the balancer
	ContainerdState  string
	ContainerdSocket string
	NRISocket        string
	RuncState        string
	IPAMDir          string // in RunDir, because a reboot ends every pod and must free its address

	// Add-ons look for the sockets here.
	UsualContainerdSocket, UsualNRISocket string
}

// FixedPorts lists the TCP ports that the config cannot move.
func FixedPorts() []int {
	return []int{
		APIPort, RelayPort, NodeAPIPort, SharePort, PodNetworkHealthPort, EtcdClientPort, EtcdPeerPort, EtcdMetricsPort,
		KubeletHealthPort, ProxyMetricsPort, KubeletPort, ProxyHealthPort, ControllerManagerPort, SchedulerPort,
	}
}

// New returns the layout of a node with this data directory.
func New(dataDir string) Layout { return Under("/", dataDir) }

// Under returns the layout of a node whose root directory is root.
func Under(root, dataDir string) Layout {
	at := filepath.Join
	data, kube, run := at(root, dataDir), at(root, "etc/kubernetes"), at(root, "run/keelson")
	config := at(data, "config")
	return Layout{
		NodeLayout: NodeLayout{
			ConfDir:                      at(root, "etc/keelson"),
			DataDir:                      data,
			PKIDir:                       at(kube, "pki"),
			KubeconfigDir:                kube,
			K8sConfigDir:                 config,
			StaticPodDir:                 at(kube, "manifests"),
			KubeletConfig:                at(config, "kubelet.conf"),
			AdminConf:                    at(kube, "admin.conf"),
			SuperAdminConf:               at(kube, "super-admin.conf"),
			BinDir:                       at(data, "bin"),
			ContainerdConfig:             at(config, "containerd.toml"),
			ContainerdConfinedSinceStamp: at(data, "containerd-confined-since"),
			SELinuxLabelStamp:            at(data, "selinux-labelled"),
			EtcdDataDir:                  at(data, "etcd"),
		},
		Record:            at(data, "node.json"),
		RecordCopy:        at(kube, "keelson.json"),
		NodeKey:           at(data, "node.key"),
		View:              at(data, "cluster.json"),
		SecretsDir:        at(data, "secrets"),
		UnfinishedSecrets: at(data, "secrets.unfinished"),

		RecoveryKey:   at(data, "recovery-key"),
		NoSnapshotYet: at(data, "no-snapshot-yet"),
		SnapshotsDir:  at(data, "snapshots"),
		Maintenance:   at(data, "upkeep.json"),
		PendingDir:    at(data, "repair-order"),
		PendingLock:   at(run, "order.lock"),
		TransferDir:   at(data, "transfers"),
		LastGood:      at(data, "last-good-config.json"),
		Brought:       at(data, "brought-sources.json"),
		Imported:      at(data, "imported-images.json"),
		Refusals:      at(data, "refused-restores.json"),
		RotateMarker:  at(data, "rotate-certificates"),
		WorkDir:       at(data, "work-in-progress"),
		WorkLock:      at(run, "work.lock"),

		VersionsDir:         at(data, "versions"),
		SavedConfigDir:      at(data, "saved-config"),
		ImagesDir:           at(data, "images"),
		ManifestsDir:        at(data, "manifests"),
		VolumesDir:          at(data, "volumes"),
		ContainerdRoot:      at(data, "containerd"),
		EtcdReserveDir:      at(data, "etcd/reserve"),
		UnfinishedEtcd:      at(data, "etcd/unfinished"),
		CNIConfDir:          at(config, "cni"),
		CNICacheDir:         at(root, "var/lib/cni"),
		UsualCNIConfDir:     at(root, "etc/cni/net.d"),
		UsualCNIBinDir:      at(root, "opt/cni/bin"),
		SharedCNIConfig:     at(root, "etc/cni/net.d", CNIConfigName),
		SharedCNIMarker:     at(config, "cni/shared"),
		ContainerdDropInDir: at(config, "registries/.drop-ins"),
		CiliumDropIn:        at(root, "etc/sysctl.d/99-zzz-keelson-cilium.conf"),
		ResolvConf:          at(config, "resolv.conf"),
		RegistriesDir:       at(config, "registries"),
		EncryptionConfig:    at(config, "encryption/config.yaml"),
		EtcdPKIDir:          at(data, "etcd-pki"),
		SysctlDropIn:        at(root, "etc/sysctl.d/90-keelson-profile.conf"),
		KubeletDir:          at(root, "var/lib/kubelet"),
		LogDir:              at(root, "var/log/keelson"),
		PodLogDir:           at(root, "var/log/pods"),
		PodLogLinkDir:       at(root, "var/log/containers"),
		AuditLogDir:         at(root, "var/log/kubernetes"),

		LocalFile:    at(root, "usr/local/bin/keelson"),
		OptFile:      at(root, "opt/bin/keelson"),
		PackagedFile: at(root, "usr/bin/keelson"),
		UnitBinDir:   at(kube, "keelson-bin"),

		RunDir:           run,
		Lock:             at(run, "lock"),
		JobsDir:          at(run, "jobs"),
		ControlSocket:    at(run, "control.sock"),
		ChildrenDir:      at(run, "children"),
		VIPClaims:        at(run, "vip.json"),
		SharedBinDir:     at(run, "bin"),
		SharedVolumesDir: at(run, "volumes"),
		PodKubeconfig:    at(run, "pod.kubeconfig"),
		ContainerdState:  at(run, "containerd"),
		ContainerdSocket: at(run, "containerd/containerd.sock"),
		NRISocket:        at(run, "containerd/nri.sock"),
		RuncState:        at(run, "runc"),
		IPAMDir:          at(run, "ipam"),

		UsualContainerdSocket: at(root, "run/containerd/containerd.sock"),
		UsualNRISocket:        at(root, "run/nri/nri.sock"),
	}
}

// Binaries lists where the binary may be installed. The first that exists is the one that runs.
func (l Layout) Binaries() []string { return []string{l.OptFile, l.LocalFile, l.PackagedFile} }

// PKI is the path of a certificate or key, such as "etcd/ca.crt".
func (l Layout) PKI(name string) string { return filepath.Join(l.PKIDir, name) }

// Kubeconfig returns the path of a component's kubeconfig, given a name such as "scheduler".
func (l Layout) Kubeconfig(name string) string { return filepath.Join(l.KubeconfigDir, name+".conf") }

// Kubeconfigs lists the node's kubeconfigs.
func (l Layout) Kubeconfigs() []string {
	return []string{
		l.AdminConf, l.SuperAdminConf, l.Kubeconfig("controller-manager"), l.Kubeconfig("scheduler"),
		l.Kubeconfig("kubelet"), l.Kubeconfig("kube-proxy"), l.Kubeconfig("pod-network"), l.Kubeconfig("kube-vip"),
	}
}

// ConfigNames lists the names of the engine's own entries in K8sConfigDir.
func ConfigNames() []string {
	return []string{"kubelet.conf", "containerd.toml", "resolv.conf", "balancer.json", "encryption.yaml", "encryption", "authorization", "cni", "registries"}
}

// OwnLog is the name of the supervisor's log.
const OwnLog = "keelson"

// VersionDir is where the build with this id is installed.
func (l Layout) VersionDir(id string) string { return filepath.Join(l.VersionsDir, id) }

// Owned lists the paths that the engine creates inside DataDir, with the record last. Anything else in DataDir is the user's.
func (l Layout) Owned() []string {
	return []string{
		l.ContainerdRoot, l.EtcdDataDir, l.EtcdPKIDir, l.K8sConfigDir, l.BinDir, l.VersionsDir, l.SavedConfigDir, l.Maintenance, l.RotateMarker, l.NoSnapshotYet,
		l.Refusals, l.LastGood, l.TransferDir, l.Brought, l.Imported,
		l.SELinuxLabelStamp, l.ContainerdConfinedSinceStamp, l.UnfinishedSecrets, l.SecretsDir, l.View, l.NodeKey, l.Record,
	}
}

// The containerd snapshotters that can hold images' layers.
const (
	Overlay = "overlayfs"
	Native  = "native"
)

// Names of the node's own network objects.
const (
	// Bridge is the link that pods are attached to.
	Bridge = "keelson0"
	// VXLANLink and VXLANLink6 are flannel's links, under the names that flannel gives them.
	VXLANLink  = "flannel.1"
	VXLANLink6 = "flannel-v6.1"
	// NetworkName names the CNI network and our nftables table.
	NetworkName = "keelson"
	// RouteProtocol marks Keelson's routes, so that they are never mistaken for the host's.
	RouteProtocol = 75
)

// CNIConfigName is the name of the file with the node's CNI config.
const CNIConfigName = "10-keelson.conflist"

// CNIPlugins lists the CNI plugins in the payload.
func CNIPlugins() []string { return []string{"bridge", "host-local", "portmap", "bandwidth"} }

// Links lists the links that a node makes.
func Links() []string { return []string{Bridge, VXLANLink, VXLANLink6} }

// CiliumLinks lists the links that Cilium makes, apart from the link for each pod.
func CiliumLinks() []string {
	return []string{"cilium_host", "cilium_net", "cilium_vxlan", "cilium_geneve", "cilium_wg0"}
}

// The files that Cluster API's bootstrap data puts on a machine: the CA's key on the first server, and a token on the others.
const (
	ClusterAPIDir   = "/etc/keelson/cluster-api/"
	ClusterAPIKey   = ClusterAPIDir + "ca.key"
	ClusterAPIToken = ClusterAPIDir + "token"
)
