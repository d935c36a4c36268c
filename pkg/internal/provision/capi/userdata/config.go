package userdata

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	configv1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// keys returns the user's config keys, with the patches applied.
func (r Request) keys() (keys map[string]any, err error) {
	content, err := json.Marshal(r.Spec.Config)
	if file := r.Spec.ConfigFile; file != nil {
		if content, err = r.value("configFile", file.Content, file.ContentFrom); err != nil {
			return nil, err
		} else if content, err = config.Keys(content, r.Role == clusterinfo.Agent); err != nil {
			return nil, fault(InvalidConfig, "configFile: %v", err)
		}
	}
	if err != nil {
		return nil, err
	}
	for i, patch := range r.Spec.ConfigPatches {
		if content, err = r.patch(content, fmt.Sprintf("configPatches[%d]", i), patch); err != nil {
			return nil, err
		}
	}
	if utiljson.Unmarshal(content, &keys) != nil || keys == nil {
		return nil, fault(InvalidPatch, "configPatches leave a config that is no mapping; give each operation the path of a key")
	}
	return keys, nil
}

// settle adds the keys that follow from the Cluster and the Machine, and checks the result.
func (d *Draft) settle() (err error) {
	keys, network := d.config, d.Cluster.ClusterNetwork
	if port := network.APIServerPort; port != 0 && port != layout.APIPort {
		return fault(InvalidConfig, "the Cluster's clusterNetwork.apiServerPort is %d, and servers listen on %d; remove it", port, layout.APIPort)
	}
	settled := []struct{ key, value, by string }{
		{"podCIDR", strings.Join(network.Pods.CIDRBlocks, ","), "the Cluster's clusterNetwork.pods"},
		{"serviceCIDR", strings.Join(network.Services.CIDRBlocks, ","), "the Cluster's clusterNetwork.services"},
		{"clusterDomain", network.ServiceDomain, "the Cluster's clusterNetwork.serviceDomain"},
		{"nodeName", d.Machine, "hostnameFromMachine"},
	}
	for _, s := range settled {
		if s.value == "" || s.key == "nodeName" && !d.Spec.HostnameFromMachine {
			continue
		} else if given, has := keys[s.key]; has && given != s.value {
			return fault(InvalidConfig, "config.%s differs from %s; remove one of them", s.key, s.by)
		}
		keys[s.key] = s.value
	}
	for _, address := range d.addressCommands() {
		if keys[address[0]] != nil {
			return fault(InvalidConfig, "both config and addressCommands have %s; remove one of them", address[0])
		} else if address[0] == "advertiseAddress" && d.Role == clusterinfo.Agent {
			return fault(InvalidConfig, "addressCommands.advertiseAddress is for servers; remove it")
		}
	}
	if d.Vetted, err = d.vet(keys); err != nil {
		return err
	}
	spec := d.Vetted.Spec
	if spec.Server+spec.Token+spec.TokenFile != "" {
		return fault(InvalidConfig, "server, token and tokenFile are set for each machine by the provider; remove them")
	} else if spec.Certificates.CAFile != "" {
		return fault(InvalidConfig, "the cluster's CA is the one in the Secret CLUSTER-ca; remove certificates.caFile, and put yours there")
	}
	if host := d.Cluster.ControlPlaneEndpoint.Host; d.Role == clusterinfo.Server && host != "" && !slices.Contains(spec.TLSSANs, host) {
		keys["tlsSANs"] = append(spec.TLSSANs, host)
		_, err = d.vet(keys)
	}
	return err
}

// addressCommands lists the keys whose value comes from a command on the machine, each with its command.
func (r Request) addressCommands() [][2]string {
	given := r.Spec.AddressCommands
	return slices.DeleteFunc([][2]string{
		{"nodeIP", given.NodeIP}, {"externalIP", given.ExternalIP}, {"advertiseAddress", given.AdvertiseAddress}, {"bindAddress", given.BindAddress},
	}, func(address [2]string) bool { return address[1] == "" })
}

func (r Request) vet(keys map[string]any) (config.Vetted, error) {
	content, err := document(keys)
	if err != nil {
		return config.Vetted{}, err
	}
	spec, err := config.Vet(content, r.Role == clusterinfo.Agent)
	if err != nil {
		what := "config"
		if len(r.Spec.ConfigPatches) > 0 {
			what += ", with its configPatches"
		}
		return spec, fault(InvalidConfig, "%s: %v", what, err)
	}
	return spec, nil
}

// document writes the config as JSON, in which no value can be mistaken for another type.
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
