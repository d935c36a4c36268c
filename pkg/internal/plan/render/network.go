package render

import (
	"encoding/json"
	"net/netip"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func (in Input) link() facts.Address {
	address, _ := in.Host.Network.Lookup(in.Node.Address())
	return address
}

// Network is the node's part of the host's network.
func (in Input) Network() Network {
	// A reply from a Service's pod on the same bridge must pass through the same NAT as the request. Network policy must also apply on
	// the bridge. That includes IPv6 in every cluster, because pods could bypass policy with their link-local IPv6 addresses.
	sysctls := map[string]string{"net/bridge/bridge-nf-call-iptables": "1", "net/bridge/bridge-nf-call-ip6tables": "1"}
	if in.Node.PodCIDR.Has(clusterinfo.IPv4) {
		sysctls["net/ipv4/ip_forward"] = "1"
	}
	if in.Node.PodCIDR.Has(clusterinfo.IPv6) {
		sysctls[IPv6Forwarding] = "1"
	}
	var routed clusterinfo.Ranges
	for _, network := range in.Config.RoutedNetworks {
		routed = append(routed, clusterinfo.MustRanges(network)...)
	}
	return Network{
		Tunnel: in.Node.FlannelBackend == clusterinfo.VXLAN, Routed: routed, HideMetadata: in.Config.Certificates.CAKeyFile == layout.ClusterAPIKey,
		Sysctls: sysctls, PodCIDR: in.Node.PodCIDR, ServiceCIDR: in.Node.ServiceCIDR, Addresses: in.Node.Addresses, Link: in.link().Link,
		Flannel: in.Node.HasFlannel(), Policy: in.Node.HasFlannel() && in.Runs(clusterinfo.NetworkPolicy), Proxy: in.Runs(clusterinfo.KubeProxy),
	}
}

// IPv6Forwarding is the sysctl that turns on IPv6 forwarding. It also makes the host ignore router advertisements, unless a link is
// set to accept them.
const IPv6Forwarding = "net/ipv6/conf/all/forwarding"

// PodMTU returns the MTU of the pods' links. It leaves room for VXLAN's headers.
func (in Input) PodMTU() int {
	switch mtu := in.link().MTU; {
	case in.Node.FlannelBackend != clusterinfo.VXLAN:
		return mtu
	case in.Node.PodCIDR.Has(clusterinfo.IPv6):
		return mtu - 70
	default:
		return mtu - 50
	}
}

// CNIConfigs renders the CNI config of a node that has its PodSubnet. The data directory always has a copy, for a containerd of the
// user's.
func (in Input) CNIConfigs() ([]File, error) {
	own, err := in.cniConfig(filepath.Join(in.Layout.CNIConfDir, layout.CNIConfigName), nil)
	if err != nil || !in.Host.CNI.Shared || in.Config.RuntimeEndpoint != "" {
		return []File{own}, err
	}
	shared, err := in.cniConfig(in.Layout.SharedCNIConfig, in.Host.CNI.Chained)
	marker := File{Path: in.Layout.SharedCNIMarker, Mode: 0o600, Content: []byte("containerd reads " + in.Layout.UsualCNIConfDir + ", also when add-ons have files there.\n")}
	return []File{own, shared, marker}, err
}

func (in Input) cniConfig(path string, chained []map[string]any) (File, error) {
	type object = map[string]any
	var ranges [][]object
	for _, subnet := range in.Node.PodSubnet {
		ranges = append(ranges, []object{{"subnet": subnet}})
	}
	content, err := json.MarshalIndent(object{
		"cniVersion": "1.0.0",
		"name":       layout.NetworkName,
		"plugins": append([]object{
			{
				"type": "bridge", "bridge": layout.Bridge, "mtu": in.PodMTU(),
				"isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
				"ipam": object{
					"type": "host-local", "dataDir": in.Layout.IPAMDir,
					"ranges": ranges,
				},
			},
			{"type": "portmap", "backend": "nftables", "capabilities": object{"portMappings": true}},
			{"type": "bandwidth", "capabilities": object{"bandwidth": true}},
		}, chained...),
	}, "", "  ")
	return File{Path: path, Mode: 0o600, Content: append(content, '\n')}, err
}

// KubeProxy returns kube-proxy's process. It gets flags and no config file, because with a file kube-proxy would ignore the user's
// extra arguments.
func (in Input) KubeProxy() Process {
	var everywhere clusterinfo.Ranges
	for _, addr := range in.Node.Addresses {
		everywhere = append(everywhere, netip.PrefixFrom(addr, 0).Masked())
	}
	defaults := flags{
		"kubeconfig":           in.Layout.Kubeconfig("kube-proxy"),
		"hostname-override":    in.Node.Name,
		"bind-address":         in.Node.Address().String(),
		"proxy-mode":           "nftables",
		"cluster-cidr":         in.Node.PodCIDR.String(),
		"nodeport-addresses":   everywhere.String(),
		"healthz-bind-address": layout.Local(layout.ProxyHealthPort),
		"metrics-bind-address": netip.AddrPortFrom(in.MetricsAddress(), layout.ProxyMetricsPort).String(),
		// This flag applies to nftables too. With upstream's default, a ready pod waits up to a second for its Service.
		"iptables-min-sync-period": "200ms",
	}
	// A cloud's load balancers probe this port.
	if in.Config.CloudProvider.Name != "" {
		defaults["healthz-bind-address"] = netip.AddrPortFrom(everywhere[0].Addr(), layout.ProxyHealthPort).String()
	}
	if !in.Host.OwnsKernel {
		defaults["conntrack-max-per-core"] = "0"
	}
	in.keepProfileSysctls(defaults)
	extra, files := in.withProfileFlags(in.Profile().KubeProxyFlags, in.Config.KubeProxy.ExtraArgs)
	// Node ports also answer on the loopback address, as they do in kube-proxy's iptables mode. Before 1.37 nftables could not.
	if clusterinfo.Minor(in.Base().Kubernetes) >= 37 {
		for _, addr := range in.Node.Addresses {
			defaults["nodeport-addresses"] += map[bool]string{true: ",127.0.0.0/8", false: ",::1/128"}[addr.Is4()]
		}
		// kube-proxy adds up the values of this flag, so the user's gates do not replace this one.
		extra = append([]string{"--feature-gates=KubeProxyNFTablesLocalhostNodePorts=true"}, extra...)
	}
	return Process{
		Name: component.KubeProxy, Path: in.program(component.KubeProxy), Env: in.envOf(in.Config.KubeProxy),
		Inputs: append([]string{in.Layout.Kubeconfig("kube-proxy")}, files...),
		Args:   defaults.with(extra),
	}
}
