package config

import (
	"errors"
	"fmt"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/token"
)

const (
	envPrefix       = "KEELSON_"
	configVariable  = envPrefix + "CONFIG"
	sandboxVariable = envPrefix + "SANDBOX_DIR"

	defaultProfile                    = "default"
	defaultKubeconfigMode v1.FileMode = 0o600
)

// shape is how a key's value is written, split and merged.
type shape int

const (
	single    shape = iota
	list            // replaced whole; split at commas outside files
	arguments       // a list whose items may hold commas and secrets
	labels          // merged by name; split at commas outside files
	entries         // merged by name; values may hold commas and secrets
	trees           // merged by name, and within each name mapping by mapping
)

// scope says whether a key belongs to one node or to the whole cluster.
type scope int

const (
	ofNode    scope = iota
	ofServer        // refused on an agent
	ofCluster       // the same on every node, and inherited by one that does not set it
	fixed           // the same, and decided at the cluster's first boot
)

// key is one setting, with all that the file, the environment, the flags and `config show` need to know of it.
type key struct {
	name     string // the path under spec, with dots
	flag     string // also gives the variable's name
	k3s      string // its name in k3s, where that is not our flag; for hints only
	shape    shape
	scope    scope
	secret   bool // never shown or quoted
	unquoted bool // shown, but not quoted when it is wrong, since it may then be a secret
	fallback string
	usage    string
	field    func(*v1.Spec) any
	check    check // of each item
	// checkEntry replaces check for labels and entries. Its error continues a sentence that began with the name.
	checkEntry func(name, value string) error
	// nests lets a file give entries as a tree, in place of names with dots.
	nests bool
}

func (k key) isMapping() bool { return k.shape == labels || k.shape == entries || k.shape == trees }

// keyTable lists every key, in the order in which they are shown.
func keyTable(known Names) []key {
	return append([]key{
		{
			name: "dataDir", flag: "data-dir", fallback: DefaultDataDir, check: checkDataDir,
			usage: "directory that holds the node's state",
			field: func(s *v1.Spec) any { return &s.DataDir },
		},
		{
			name: "nodeName", flag: "node-name", check: checkNodeName,
			usage: "name of this node, fixed at first boot (default: the host name)",
			field: func(s *v1.Spec) any { return &s.NodeName },
		},
		{
			name: "nodeIP", flag: "node-ip", check: oneOfEachFamily(checkAddress),
			usage: "address of this node, or one of each family (default: detected)",
			field: func(s *v1.Spec) any { return &s.NodeIP },
		},
		{
			name: "advertiseAddress", flag: "advertise-address", scope: ofServer, check: checkAddress,
			usage: "address at which pods reach this API server (default: the node's)",
			field: func(s *v1.Spec) any { return &s.AdvertiseAddress },
		},
		{
			name: "bindAddress", flag: "bind-address", check: checkBindAddress,
			usage: "only address at which this node's ports are open (default: all)",
			field: func(s *v1.Spec) any { return &s.BindAddress },
		},
		{
			name: "externalIP", flag: "external-ip", k3s: "node-external-ip", check: oneOfEachFamily(checkAddress),
			usage: "the Node's ExternalIP, or one of each family",
			field: func(s *v1.Spec) any { return &s.ExternalIP },
		},
		{
			name: "balancerPort", flag: "balancer-port", k3s: "lb-server-port", check: checkPort,
			usage: "local port through which components reach the API servers (default: 6444)",
			field: func(s *v1.Spec) any { return &s.BalancerPort },
		},
		{
			name: "server", flag: "server", check: checkServer,
			usage: "a server of the cluster to join, as https://HOST:9345",
			field: func(s *v1.Spec) any { return &s.Server },
		},
		{
			name: "token", flag: "token", secret: true, check: checkToken,
			usage: "token to join with; on the first server, one of your choice that lets servers and agents join",
			field: func(s *v1.Spec) any { return &s.Token },
		},
		{
			name: "tokenFile", flag: "token-file", unquoted: true, check: checkFilePath,
			usage: "file that holds the token",
			field: func(s *v1.Spec) any { return &s.TokenFile },
		},
		{
			name: "agentToken", flag: "agent-token", scope: ofServer, secret: true, check: checkToken,
			usage: "token of your choice that lets only agents join",
			field: func(s *v1.Spec) any { return &s.AgentToken },
		},
		{
			name: "agentTokenFile", flag: "agent-token-file", scope: ofServer, unquoted: true, check: checkFilePath,
			usage: "file that holds the agent token",
			field: func(s *v1.Spec) any { return &s.AgentTokenFile },
		},
		{
			name: "tlsSANs", flag: "tls-san", shape: list, scope: ofServer, check: checkSAN,
			usage: "extra DNS name or IP address in the API server's certificate",
			field: func(s *v1.Spec) any { return &s.TLSSANs },
		},
		{
			name: "profile", flag: "profile", scope: ofCluster, fallback: defaultProfile,
			check: known.oneOf("profile", append([]string{defaultProfile}, known.Profiles...)),
			usage: "security profile of the cluster; see keelson profile list",
			field: func(s *v1.Spec) any { return &s.Profile },
		},
		{
			name: "operator", flag: "operator", scope: ofServer, check: checkBool,
			usage: "true or false: take part in running the operator (default: true)",
			field: func(s *v1.Spec) any { return &s.Operator },
		},
		{
			name: "selinux", flag: "selinux", check: checkBool,
			usage: "true or false: confine containers with SELinux (default: as the profile requires)",
			field: func(s *v1.Spec) any { return &s.SELinux },
		},
		{
			name: "disable", flag: "disable", shape: list, scope: ofCluster,
			check: known.oneOf("stack", append(clusterinfo.Switches(), known.Stacks...)),
			usage: "stack to leave out and remove, or kube-proxy, scheduler, load-balancer or network-policy",
			field: func(s *v1.Spec) any { return &s.Disable },
		},
		{
			name: "enable", flag: "enable", shape: list, scope: ofCluster, check: known.oneOf("stack that is off by default", known.OptIn),
			usage: "stack to install that is not there by default",
			field: func(s *v1.Spec) any { return &s.Enable },
		},
		{
			name: "stacks", flag: "stack", shape: trees, scope: ofServer, check: known.oneOf("stack", append([]string{clusterinfo.Manifests}, known.Stacks...)),
			usage: "values and patches of a stack, as NAME=YAML",
			field: func(s *v1.Spec) any { return &s.Stacks },
		},
		{
			name: "charts", flag: "chart", shape: trees, scope: ofServer, check: checkRelease,
			usage: "Helm chart to install, as NAME=YAML",
			field: func(s *v1.Spec) any { return &s.Charts },
		},
		{
			name: "cni", flag: "cni", scope: fixed, fallback: clusterinfo.Flannel, check: checkOneOf("pod network", known.networks()),
			usage: "pod network: flannel, cilium or none; fixed at first boot",
			field: func(s *v1.Spec) any { return &s.CNI },
		},
		{
			name: "clusterDomain", flag: "cluster-domain", scope: fixed, fallback: "cluster.local", check: checkDomain,
			usage: "DNS domain of Services, fixed at first boot",
			field: func(s *v1.Spec) any { return &s.ClusterDomain },
		},
		{
			name: "clusterDNS", flag: "cluster-dns", scope: fixed, check: checkAddress,
			usage: "address of the cluster's DNS, fixed at first boot (default: the tenth of the Services' range)",
			field: func(s *v1.Spec) any { return &s.ClusterDNS },
		},
		{
			name: "serviceCIDR", flag: "service-cidr", scope: fixed, fallback: DefaultServiceCIDR,
			check: checkRanges(sizes{12, 27}, sizes{64, 123}),
			usage: "range of Services, or one of each family; fixed at first boot",
			field: func(s *v1.Spec) any { return &s.ServiceCIDR },
		},
		{
			name: "podCIDR", flag: "pod-cidr", scope: fixed, k3s: "cluster-cidr", fallback: DefaultPodCIDR,
			check: checkRanges(sizes{8, 24}, sizes{48, 64}),
			usage: "range of Pods, or one of each family; fixed at first boot",
			field: func(s *v1.Spec) any { return &s.PodCIDR },
		},
		{
			name: "nodePortRange", flag: "node-port-range", k3s: "service-node-port-range", scope: ofCluster, check: checkPortRange,
			usage: "ports that Services may take (default: 30000-32767)",
			field: func(s *v1.Spec) any { return &s.NodePortRange },
		},
		{
			name: "routedNetworks", flag: "routed-network", shape: list, scope: ofCluster, check: checkNetwork,
			usage: "network outside the cluster that may route to pods and Services",
			field: func(s *v1.Spec) any { return &s.RoutedNetworks },
		},
		{
			name: "flannel.backend", flag: "flannel-backend", scope: fixed, fallback: clusterinfo.VXLAN,
			check: checkOneOf("backend", []string{clusterinfo.VXLAN, clusterinfo.HostGW}),
			usage: "how pods reach other nodes: vxlan or host-gw; fixed at first boot",
			field: func(s *v1.Spec) any { return &s.Flannel.Backend },
		},
		{
			name: "loadBalancer.addresses", flag: "load-balancer-addresses", scope: ofCluster,
			check: checkOneOf("choice of addresses", []string{clusterinfo.PrivateAddresses, clusterinfo.AllAddresses}),
			usage: "addresses of the nodes on which LoadBalancer Services answer: private or all",
			field: func(s *v1.Spec) any { return &s.LoadBalancer.Addresses },
		},
		{
			name: "vip.address", flag: "vip-address", scope: ofCluster, check: checkAddress,
			usage: "floating address of the API",
			field: func(s *v1.Spec) any { return &s.VIP.Address },
		},
		{
			name: "vip.pool", flag: "vip-pool", shape: list, scope: ofCluster, check: checkSpan,
			usage: "addresses for LoadBalancer Services: one, first-last or a CIDR range",
			field: func(s *v1.Spec) any { return &s.VIP.Pool },
		},
		{
			name: "vip.interface", flag: "vip-interface", scope: ofServer, check: checkLink,
			usage: "link that carries the floating addresses (default: that of the node's address)",
			field: func(s *v1.Spec) any { return &s.VIP.Interface },
		},
		{
			name: "vip.image", flag: "vip-image", scope: ofCluster, check: checkImage,
			usage: "image of kube-vip (default: the tested release)",
			field: func(s *v1.Spec) any { return &s.VIP.Image },
		},
		{
			name: "resolvConf", flag: "resolv-conf", check: checkFilePath,
			usage: "file that names the upstream DNS servers (default: detected)",
			field: func(s *v1.Spec) any { return &s.ResolvConf },
		},
		{
			name: "registries.file", flag: "registries-file", k3s: "private-registry", check: checkFilePath,
			usage: "file of mirrors and credentials (default: /etc/keelson/registries.yaml, if it is there)",
			field: func(s *v1.Spec) any { return &s.Registries.File },
		},
		{
			name: "registries.fallback", flag: "registries-fallback", check: checkBool,
			usage: "true or false: ask a registry itself when its mirrors fail (default: true)",
			field: func(s *v1.Spec) any { return &s.Registries.Fallback },
		},
		{
			name: "registries.system", flag: "registries-system", k3s: "system-default-registry", scope: ofCluster, check: checkRegistry,
			usage: "registry of the outside images that Keelson chooses",
			field: func(s *v1.Spec) any { return &s.Registries.System },
		},
		{
			name: "registries.share", flag: "registries-share", k3s: "embedded-registry", scope: ofCluster, check: checkBool,
			usage: "true or false: get images from other nodes first (default: false)",
			field: func(s *v1.Spec) any { return &s.Registries.Share },
		},
		{
			name: "credentialProvider.config", flag: "credential-provider-config", k3s: "image-credential-provider-config", check: checkAbsolute,
			usage: "the kubelet's CredentialProviderConfig: a file, or a directory of them",
			field: func(s *v1.Spec) any { return &s.CredentialProvider.Config },
		},
		{
			name: "credentialProvider.binDir", flag: "credential-provider-bin-dir", k3s: "image-credential-provider-bin-dir", check: checkAbsolute,
			usage: "directory of the plugins that it names",
			field: func(s *v1.Spec) any { return &s.CredentialProvider.BinDir },
		},
		{
			name: "proxy.http", flag: "proxy-http", secret: true, check: checkProxy,
			usage: "proxy for pulls over plain HTTP (default: HTTP_PROXY)",
			field: func(s *v1.Spec) any { return &s.Proxy.HTTP },
		},
		{
			name: "proxy.https", flag: "proxy-https", secret: true, check: checkProxy,
			usage: "proxy for all other pulls (default: HTTPS_PROXY)",
			field: func(s *v1.Spec) any { return &s.Proxy.HTTPS },
		},
		{
			name: "proxy.noProxy", flag: "no-proxy", shape: list, check: checkNoProxy,
			usage: "host, domain or range to pull from directly (default: NO_PROXY)",
			field: func(s *v1.Spec) any { return &s.Proxy.NoProxy },
		},
		{
			name: "pauseImage", flag: "pause-image", check: checkImage,
			usage: "image that holds a pod's namespaces (default: the built-in one)",
			field: func(s *v1.Spec) any { return &s.PauseImage },
		},
		{
			name: "runtimes", flag: "runtime", shape: entries, checkEntry: checkRuntime,
			usage: "another container runtime, as handler=/path/to/program",
			field: func(s *v1.Spec) any { return &s.Runtimes },
		},
		{
			name: "defaultRuntime", flag: "default-runtime", check: checkDomain,
			usage: "runtime of the pods that name no RuntimeClass (default: runc)",
			field: func(s *v1.Spec) any { return &s.DefaultRuntime },
		},
		{
			name: "snapshotter", flag: "snapshotter", check: checkOneOf("snapshotter", []string{layout.Overlay, layout.Native}),
			usage: "how containerd keeps layers: overlayfs or native (default: overlayfs)",
			field: func(s *v1.Spec) any { return &s.Snapshotter },
		},
		{
			name: "runtimeEndpoint", flag: "runtime-endpoint", k3s: "container-runtime-endpoint", check: checkSocket,
			usage: "socket of a containerd that you run (default: the built-in one)",
			field: func(s *v1.Spec) any { return &s.RuntimeEndpoint },
		},
		{
			name: "cloudProvider.name", flag: "cloud-provider-name", scope: ofCluster, check: checkOneOf("cloud provider", []string{"external"}),
			usage: "external, to have new nodes wait for a cloud's controller manager",
			field: func(s *v1.Spec) any { return &s.CloudProvider.Name },
		},
		{
			name: "cloudProvider.config", flag: "cloud-provider-config", scope: ofServer, check: checkFilePath,
			usage: "file to keep in the Secret cloud-config",
			field: func(s *v1.Spec) any { return &s.CloudProvider.Config },
		},
		{
			name: "auditPolicy", flag: "audit-policy", k3s: "audit-policy-file", scope: ofServer, check: checkFilePath,
			usage: "file that says what the API server's audit log records",
			field: func(s *v1.Spec) any { return &s.AuditPolicy },
		},
		{
			name: "oidc.issuerURL", flag: "oidc-issuer-url", scope: ofServer, check: checkIssuer,
			usage: "address of an OpenID provider whose tokens are accepted",
			field: func(s *v1.Spec) any { return &s.OIDC.IssuerURL },
		},
		{
			name: "oidc.clientID", flag: "oidc-client-id", scope: ofServer, check: checkWord,
			usage: "audience that its tokens must have",
			field: func(s *v1.Spec) any { return &s.OIDC.ClientID },
		},
		{
			name: "oidc.caFile", flag: "oidc-ca-file", scope: ofServer, check: checkFilePath,
			usage: "certificates that the provider's is checked with (default: the host's)",
			field: func(s *v1.Spec) any { return &s.OIDC.CAFile },
		},
		{
			name: "oidc.usernameClaim", flag: "oidc-username-claim", scope: ofServer, check: checkWord,
			usage: "claim that names the user (default: sub)",
			field: func(s *v1.Spec) any { return &s.OIDC.UsernameClaim },
		},
		{
			name: "oidc.groupsClaim", flag: "oidc-groups-claim", scope: ofServer, check: checkWord,
			usage: "claim that lists the user's groups",
			field: func(s *v1.Spec) any { return &s.OIDC.GroupsClaim },
		},
		{
			name: "oidc.prefix", flag: "oidc-prefix", scope: ofServer, check: checkWord,
			usage: "what stands before those names, or - for nothing (default: oidc:)",
			field: func(s *v1.Spec) any { return &s.OIDC.Prefix },
		},
		{
			name: "workloads", flag: "workloads", scope: ofServer, check: checkBool,
			usage: "true or false: take ordinary pods (default: true)",
			field: func(s *v1.Spec) any { return &s.Workloads },
		},
		{
			name: "nodeTaints", flag: "node-taint", shape: list, check: checkTaint,
			usage: "taint to keep on this Node, as key=value:effect",
			field: func(s *v1.Spec) any { return &s.NodeTaints },
		},
		{
			name: "nodeLabels", flag: "node-label", shape: labels, checkEntry: checkLabel,
			usage: "label to keep on this Node, as name=value",
			field: func(s *v1.Spec) any { return &s.NodeLabels },
		},
		{
			name: "kubeconfig.path", flag: "kubeconfig-path", scope: ofServer, k3s: "write-kubeconfig", check: checkFilePath,
			usage: "file to write an extra copy of the admin kubeconfig to",
			field: func(s *v1.Spec) any { return &s.Kubeconfig.Path },
		},
		{
			name: "kubeconfig.mode", flag: "kubeconfig-mode", scope: ofServer, k3s: "write-kubeconfig-mode", check: checkMode,
			usage: "permissions of the kubeconfig's copy, in octal (default: 0600)",
			field: func(s *v1.Spec) any { return &s.Kubeconfig.Mode },
		},
		{
			name: "kubeconfig.group", flag: "kubeconfig-group", scope: ofServer, k3s: "write-kubeconfig-group", check: checkGroup,
			usage: "group of the kubeconfig's copy, by name or number",
			field: func(s *v1.Spec) any { return &s.Kubeconfig.Group },
		},
	}, append(maintenanceKeys(), componentKeys()...)...)
}

func (k key) variable() string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(k.flag, "-", "_"))
}

// spellings are the names by which a user might try to reach the key.
func (k key) spellings() []string {
	if k.k3s == "" {
		return []string{k.name, k.flag}
	}
	return []string{k.name, k.flag, k.k3s}
}

// accept checks one item and returns its canonical form.
func (k key) accept(text string) (string, error) {
	if k.secret {
		text = token.Trim(text)
	}
	// A token is a valid DNS name. If it were given as a server's name, it would be sent to the resolver.
	if token.Hide(text) != text && k.name != "token" && k.name != "agentToken" {
		return "", errors.New("holds a token; give that as token, or in the file that tokenFile names")
	}
	if err := checkText(text); err != nil {
		return "", err
	}
	return k.check(text)
}

// subject names an item at the start of a message. An argument goes by its number, as its text may be secret.
func (k key) subject(index int, text string) string {
	if k.secret || k.unquoted {
		return k.name
	} else if k.shape == arguments {
		return fmt.Sprintf("%s item %d", k.name, index+1)
	}
	if k.shape == entries || k.shape == trees {
		return k.name + " " + quoteName(text)
	}
	return k.name + " " + quote(text)
}

// Flag describes the flag and the variable of one key.
type Flag struct {
	// Name is the flag without dashes, Key the path under spec, and Env the variable.
	Name, Key, Env, Usage string
	// Repeatable says that each use of the flag adds to a list. Load splits the values; the caller must not.
	Repeatable bool
	// ServerOnly says that an agent refuses the key.
	ServerOnly bool
	// Secret says that other users must not see the value.
	Secret bool
}

// Flags lists the flag of every key.
func Flags() []Flag {
	var flags []Flag
	for _, k := range keyTable(Names{}) {
		usage := k.usage
		if k.fallback != "" {
			usage += " (default: " + k.fallback + ")"
		}
		flags = append(flags, Flag{
			Name: k.flag, Key: k.name, Env: k.variable(), Usage: usage, Repeatable: k.shape != single, ServerOnly: k.scope == ofServer, Secret: k.secret,
		})
	}
	return flags
}
