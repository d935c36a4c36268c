package render

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletv1 "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

const (
	gib              = 1 << 30
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
)

// ExternalIPLabel marks a Node whose addresses are set by its supervisor.
const ExternalIPLabel = "keelson.dev/external-ip"

// Kubelet is the kubelet's process.
func (in Input) Kubelet() Process {
	l := in.Layout
	process := Process{
		Name: component.Kubelet, Path: in.program(component.Kubelet), Env: in.envOf(in.Config.Kubelet),
		Inputs: []string{l.KubeletConfig, l.Kubeconfig("kubelet"), l.PKI("ca.crt"), l.PKI("kubelet.crt"), l.PKI("kubelet.key")},
	}
	defaults := flags{
		"config":            l.KubeletConfig,
		"kubeconfig":        l.Kubeconfig("kubelet"),
		"root-dir":          l.KubeletDir,
		"hostname-override": in.Node.Name,
		"node-ip":           clusterinfo.Join(in.Node.Addresses),
	}
	if provider := in.Config.CredentialProvider; provider.Config != "" {
		defaults["image-credential-provider-config"], defaults["image-credential-provider-bin-dir"] = provider.Config, provider.BinDir
		process.UserInputs = []string{provider.Config}
	}
	if in.HasExternalAddresses() {
		defaults["cloud-provider"] = "external"
	}
	if other := in.Config.Kubelet.Path; other != "" {
		process.Path, process.UserInputs = in.stable(component.Kubelet), append(process.UserInputs, other)
	}
	extra, files := in.withProfileFlags(in.Profile().KubeletFlags, in.Config.Kubelet.ExtraArgs)
	process.Args, process.Inputs = defaults.with(extra), slices.Concat(process.Inputs, files, in.kubeletProfileFiles())
	return process
}

func (in Input) kubeletConfig() (File, error) {
	l := in.Layout
	collectAt := collectImagesAt(in.Host.DataDisk.Size)
	config := kubeletv1.KubeletConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: kubeletv1.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"},

		Authentication: kubeletv1.KubeletAuthentication{
			Anonymous: kubeletv1.KubeletAnonymousAuthentication{Enabled: new(false)},
			Webhook:   kubeletv1.KubeletWebhookAuthentication{Enabled: new(true)},
			X509:      kubeletv1.KubeletX509Authentication{ClientCAFile: l.PKI("ca.crt")},
		},
		Authorization:          kubeletv1.KubeletAuthorization{Mode: kubeletv1.KubeletAuthorizationModeWebhook},
		TLSCertFile:            l.PKI("kubelet.crt"),
		TLSPrivateKeyFile:      l.PKI("kubelet.key"),
		EnableProfilingHandler: new(false),
		Port:                   layout.KubeletPort,
		HealthzPort:            new(int32(layout.KubeletHealthPort)),

		ContainerRuntimeEndpoint: "unix://" + l.ContainerdSocket,
		CgroupDriver:             in.Node.CgroupDriver,
		FailCgroupV1:             new(!in.Host.CgroupV1),
		FailSwapOn:               new(false), // pods still get no swap
		StaticPodPath:            l.StaticPodDir,
		PodLogsDir:               l.PodLogDir,
		VolumePluginDir:          filepath.Join(l.KubeletDir, "volumeplugins"), // the default is under /usr, which may be read-only

		ClusterDomain:          in.Node.ClusterDomain,
		ClusterDNS:             []string{in.Node.DNS().String()},
		ResolverConfig:         &l.ResolvConf,
		MakeIPTablesUtilChains: new(false),
		RegisterWithTaints:     in.nodeTaints(),

		EvictionHard: map[string]string{
			"memory.available":   "100Mi",
			"nodefs.available":   capped(10, 2*gib, in.Host.KubeletDisk.Size),
			"imagefs.available":  capped(15, 3*gib, in.Host.DataDisk.Size),
			"nodefs.inodesFree":  "5%",
			"imagefs.inodesFree": "5%",
		},
		ImageGCHighThresholdPercent: new(collectAt),
		ImageGCLowThresholdPercent:  new(collectAt - max(1, (100-collectAt)/3)),
	}
	if !in.Host.CanLowerOOMScore {
		config.OOMScoreAdj = new(int32(0)) // otherwise the kubelet retries, which delays its start
	}
	if in.Node.Bound {
		config.Address = in.Node.Address().String()
	}
	// Only an administrator can approve a certificate request that has an external address. Such a kubelet also keeps the supervisor's
	// certificate, so that logs and exec work before the approval.
	if config.ServerTLSBootstrap = in.Profile().KubeletServerTLSBootstrap; config.ServerTLSBootstrap && !in.HasExternalAddresses() {
		config.TLSCertFile, config.TLSPrivateKeyFile = "", ""
	}
	content, err := yaml.Marshal(config)
	if err == nil {
		content, err = in.withSettings(content)
	}
	return File{Path: l.KubeletConfig, Mode: 0o600, Content: content}, err
}

// capped returns an eviction threshold: upstream's percentage of the disk, or limit if limit is smaller. On a large disk, a tenth is
// too much free space to evict pods for.
func capped(percent, limit, diskSize uint64) string {
	if diskSize/100*percent > limit {
		return fmt.Sprintf("%dMi", limit>>20)
	}
	return fmt.Sprintf("%d%%", percent)
}

// collectImagesAt returns the disk usage, in percent, at which unused images are deleted: upstream's 85, or more on a large disk.
func collectImagesAt(diskSize uint64) int32 {
	const room = 10 * gib
	percentFree := (room*100 + diskSize - 1) / max(diskSize, 1)
	return 100 - int32(min(15, percentFree))
}

// resolvConf is what pods that do not use the cluster's DNS get in place of the host's file.
func (in Input) resolvConf() File {
	const maxServers = 3 // the limit of the kubelet and the C library
	resolver := in.Host.Resolver
	lines := []string{"# The usable part of " + resolver.Source}
	servers := resolver.Upstreams(in.Node.ServiceCIDR)
	for _, server := range servers[:min(len(servers), maxServers)] {
		lines = append(lines, "nameserver "+server.String())
	}
	if len(resolver.Search) > 0 {
		lines = append(lines, "search "+strings.Join(resolver.Search, " "))
	}
	if len(resolver.Options) > 0 {
		lines = append(lines, "options "+strings.Join(resolver.Options, " "))
	}
	return File{Path: in.Layout.ResolvConf, Mode: 0o644, Content: []byte(strings.Join(lines, "\n") + "\n")}
}

// hostFiles returns the files that the kubelet and kube-proxy require and the host lacks.
func (in Input) hostFiles() []File {
	contents := map[string]string{
		"/etc/passwd": "root:x:0:0:root:/root:/sbin/nologin\n",
		"/etc/hosts":  "127.0.0.1 localhost\n",
		// Without this file nft lists "6" for "tcp". A restarted kube-proxy then mistakes its Services for leftovers, and deletes
		// them.
		"/etc/protocols": "icmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n",
	}
	var files []File
	for _, path := range in.Host.Lacks {
		files = append(files, File{Path: path, Mode: 0o644, Content: []byte(contents[path])})
	}
	return files
}

func (in Input) nodeLabels() map[string]string {
	labels := map[string]string{}
	if in.isServer() {
		labels[controlPlaneRole] = ""
	}
	if in.Config.ExternalIP != "" {
		labels[ExternalIPLabel] = "true"
	}
	for _, name := range in.RuntimeNames() {
		if len(validation.IsDNS1123Label(name)) == 0 {
			labels[RuntimesLabel], labels[RuntimeLabel+name] = "true", "true"
		}
	}
	maps.Copy(labels, in.Config.NodeLabels)
	return labels
}

func (in Input) nodeTaints() []corev1.Taint {
	texts := in.Config.NodeTaints
	if in.Config.Workloads != nil && !*in.Config.Workloads {
		texts = append([]string{controlPlaneRole + ":NoSchedule"}, texts...)
	}
	return clusterinfo.Taints(texts)
}

// HasExternalAddresses reports whether the kubelet leaves the Node's addresses to a cloud's controller, or to the supervisor.
func (in Input) HasExternalAddresses() bool {
	return in.Config.CloudProvider.Name != "" || in.Config.ExternalIP != ""
}
