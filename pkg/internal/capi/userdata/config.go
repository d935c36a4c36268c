package userdata

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	configv1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/layout"
)

// config returns the keys of the node's config: the user's, patched, and then what the Cluster and the Machine say.
func (r Request) config() (map[string]any, error) {
	content, err := json.Marshal(r.Spec.Config)
	if err != nil {
		return nil, err
	}
	for i, patch := range r.Spec.ConfigPatches {
		if content, err = r.patch(content, fmt.Sprintf("configPatches[%d]", i), patch); err != nil {
			return nil, err
		}
	}
	var keys map[string]any
	if utiljson.Unmarshal(content, &keys) != nil || keys == nil {
		return nil, fault(InvalidPatch, "configPatches leave a config that is no mapping; give each operation the path of a key")
	}
	network := r.Cluster.ClusterNetwork
	if port := network.APIServerPort; port != 0 && port != layout.APIPort {
		return nil, fault(InvalidConfig, "the Cluster's clusterNetwork.apiServerPort is %d, and servers listen on %d; remove it", port, layout.APIPort)
	}
	settled := []struct{ key, value, by string }{
		{"podCIDR", strings.Join(network.Pods.CIDRBlocks, ","), "the Cluster's clusterNetwork.pods"},
		{"serviceCIDR", strings.Join(network.Services.CIDRBlocks, ","), "the Cluster's clusterNetwork.services"},
		{"clusterDomain", network.ServiceDomain, "the Cluster's clusterNetwork.serviceDomain"},
		{"nodeName", r.Machine, "hostnameFromMachine"},
	}
	for _, s := range settled {
		if s.value == "" || s.key == "nodeName" && !r.Spec.HostnameFromMachine {
			continue
		} else if given, has := keys[s.key]; has && given != s.value {
			return nil, fault(InvalidConfig, "config.%s differs from %s; remove one of them", s.key, s.by)
		}
		keys[s.key] = s.value
	}
	spec, err := r.vet(keys)
	if err != nil {
		return nil, err
	}
	if spec.Server+spec.Token+spec.TokenFile != "" {
		return nil, fault(InvalidConfig, "server, token and tokenFile are set for each machine by the provider; remove them")
	} else if spec.Certificates.CAFile != "" {
		return nil, fault(InvalidConfig, "the cluster's CA is the one in the Secret CLUSTER-ca; remove certificates.caFile, and put yours there")
	}
	if bind, err := netip.ParseAddr(spec.BindAddress); err == nil && !bind.IsUnspecified() && r.Role == cluster.Server {
		return nil, fault(InvalidConfig, "the providers reach a server by a port-forward to its loopback address, which bindAddress closes; remove it")
	}
	if host := r.Cluster.ControlPlaneEndpoint.Host; r.Role == cluster.Server && host != "" && !slices.Contains(spec.TLSSANs, host) {
		keys["tlsSANs"] = append(spec.TLSSANs, host)
		_, err = r.vet(keys)
	}
	return keys, err
}

func (r Request) vet(keys map[string]any) (configv1.Spec, error) {
	content, err := document(keys)
	if err != nil {
		return configv1.Spec{}, err
	}
	spec, err := config.Vet(content, r.Role == cluster.Agent)
	if err != nil {
		what := "config"
		if len(r.Spec.ConfigPatches) > 0 {
			what += ", with its configPatches"
		}
		return spec, fault(InvalidConfig, "%s: %v", what, err)
	}
	return spec, nil
}

// document is JSON, in which no value can be taken for another type.
func document(keys map[string]any) ([]byte, error) {
	return json.MarshalIndent(map[string]any{"apiVersion": configv1.APIVersion, "kind": configv1.Kind, "spec": keys}, "", "  ")
}

func withEntry(keys map[string]any, entry Entry) ([]byte, error) {
	keys = maps.Clone(keys)
	if entry.Token != "" {
		keys["tokenFile"] = tokenPath
		return document(keys)
	}
	certificates := map[string]any{"caFile": caPath, "caKeyFile": caKeyPath}
	given, _ := keys["certificates"].(map[string]any)
	for key, value := range given {
		certificates[key] = cmp.Or(certificates[key], value)
	}
	keys["certificates"] = certificates
	return document(keys)
}
