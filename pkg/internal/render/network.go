package render

import (
	"encoding/json"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/layout"
)

func (in Input) network() Network {
	address, _ := in.Host.Network.Lookup(in.Node.Address)
	return Network{
		Sysctls: map[string]string{
			"net/ipv4/ip_forward": "1",
			// A reply from a Service's pod on the same bridge has to pass the NAT that the request did.
			"net/bridge/bridge-nf-call-iptables": "1",
		},
		PodCIDR: in.Node.PodCIDR, ServiceCIDR: in.Node.ServiceCIDR, Address: in.Node.Address, Link: address.Link,
	}
}

// CNIConfig is the pod network of a node that has its PodSubnet.
func (in Input) CNIConfig() (File, error) {
	type object = map[string]any
	address, _ := in.Host.Network.Lookup(in.Node.Address)
	content, err := json.MarshalIndent(object{
		"cniVersion": "1.0.0",
		"name":       layout.NetworkName,
		"plugins": []object{
			{
				"type": "bridge", "bridge": layout.Bridge, "mtu": address.MTU,
				"isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
				"ipam": object{
					"type": "host-local", "dataDir": in.Layout.IPAMDir,
					"ranges": [][]object{{{"subnet": in.Node.PodSubnet}}},
				},
			},
			{"type": "portmap", "backend": "nftables", "capabilities": object{"portMappings": true}},
			{"type": "bandwidth", "capabilities": object{"bandwidth": true}},
		},
	}, "", "  ")
	return File{Path: filepath.Join(in.Layout.CNIConfDir, "10-keelson.conflist"), Mode: 0o600, Content: append(content, '\n')}, err
}

// kubeProxy gets flags and no config file, because with a file it would ignore the user's extra arguments.
func (in Input) kubeProxy() Process {
	defaults := flags{
		"kubeconfig":           in.Layout.Kubeconfig("kube-proxy"),
		"hostname-override":    in.Node.Name,
		"bind-address":         in.Node.Address.String(),
		"proxy-mode":           "nftables",
		"cluster-cidr":         in.Node.PodCIDR.String(),
		"nodeport-addresses":   "0.0.0.0/0",
		"healthz-bind-address": Local(layout.ProxyHealthPort),
		"metrics-bind-address": Local(layout.ProxyMetricsPort),
	}
	if !in.Host.OwnsKernel {
		defaults["conntrack-max-per-core"] = "0"
	}
	return Process{
		Name: KubeProxy, Path: in.program(KubeProxy), Env: in.env(),
		Inputs: []string{in.Layout.Kubeconfig("kube-proxy")},
		Args:   defaults.with(in.Config.KubeProxy.ExtraArgs),
	}
}
