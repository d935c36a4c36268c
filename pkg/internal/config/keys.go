package config

import (
	"errors"
	"fmt"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/token"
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
	labels          // merged by name
)

// scope is whose setting a key is.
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
	check    check // of each item; labels have checkLabel
}

// keyTable lists every key, in the order in which they are shown.
func keyTable(profiles, stacks []string) []key {
	return []key{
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
			usage: "file that holds the token, which keeps it out of the process list",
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
			check: checkOneOf("profile", append([]string{defaultProfile}, profiles...)),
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
			check: checkOneOf("stack", append([]string{cluster.NetworkPolicy}, stacks...)),
			usage: "stack to leave out and remove, or network-policy",
			field: func(s *v1.Spec) any { return &s.Disable },
		},
		{
			name: "clusterDomain", flag: "cluster-domain", scope: fixed, fallback: "cluster.local", check: checkDomain,
			usage: "DNS domain of Services, fixed at first boot",
			field: func(s *v1.Spec) any { return &s.ClusterDomain },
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
			name: "flannel.backend", flag: "flannel-backend", scope: fixed, fallback: cluster.VXLAN,
			check: checkOneOf("backend", []string{cluster.VXLAN, cluster.HostGW}),
			usage: "how pods reach other nodes: vxlan or host-gw; fixed at first boot",
			field: func(s *v1.Spec) any { return &s.Flannel.Backend },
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
			name: "nodeLabels", flag: "node-label", shape: labels,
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
		extraArgs(ofServer, "apiServer", "api-server", "kube-apiserver", func(s *v1.Spec) any { return &s.APIServer.ExtraArgs }),
		extraArgs(ofServer, "controllerManager", "controller-manager", "kube-controller-manager",
			func(s *v1.Spec) any { return &s.ControllerManager.ExtraArgs }),
		extraArgs(ofServer, "scheduler", "scheduler", "kube-scheduler", func(s *v1.Spec) any { return &s.Scheduler.ExtraArgs }),
		extraArgs(ofNode, "kubelet", "kubelet", "kubelet", func(s *v1.Spec) any { return &s.Kubelet.ExtraArgs }),
		extraArgs(ofNode, "kubeProxy", "kube-proxy", "kube-proxy", func(s *v1.Spec) any { return &s.KubeProxy.ExtraArgs }),
		extraArgs(ofServer, "etcd", "etcd", "etcd", func(s *v1.Spec) any { return &s.Etcd.ExtraArgs }),
	}
}

func extraArgs(of scope, section, flag, program string, field func(*v1.Spec) any) key {
	return key{
		name: section + ".extraArgs", flag: flag + "-arg", k3s: program + "-arg", shape: arguments, scope: of,
		usage: "extra argument for " + program + ", as name=value",
		field: field, check: checkArgument,
	}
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
	} else if token.Hide(text) != text {
		// A token is a valid DNS name. As a server's, it would be sent to the resolver.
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
}

// Flags lists the flag of every key.
func Flags() []Flag {
	var flags []Flag
	for _, k := range keyTable(nil, nil) {
		usage := k.usage
		if k.fallback != "" {
			usage += " (default: " + k.fallback + ")"
		}
		flags = append(flags, Flag{
			Name: k.flag, Key: k.name, Env: k.variable(), Usage: usage, Repeatable: k.shape != single, ServerOnly: k.scope == ofServer,
		})
	}
	return flags
}
