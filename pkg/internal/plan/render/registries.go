package render

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/registries"
)

// hostsEntry is an endpoint in containerd's hosts.toml. containerd does not export the type.
type hostsEntry struct {
	Server       string     `toml:"server,omitempty"`
	Capabilities []string   `toml:"capabilities,omitempty"`
	OverridePath bool       `toml:"override_path,omitempty"`
	CA           []string   `toml:"ca,omitempty"`
	Client       [][]string `toml:"client,omitempty"`
	SkipVerify   bool       `toml:"skip_verify,omitempty"`
}

// needsRelay reports whether an endpoint uses a feature that hosts.toml cannot express.
func needsRelay(e registries.Endpoint) bool {
	return len(e.Rewrites) > 0 || e.Secret != "" || e.Prefix() != ""
}

// registryNames lists the registries that get a hosts.toml.
func (in Input) registryNames() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(in.Registries.Mirrors)), maps.Keys(in.Registries.Hosts))
	if in.SharesImages() {
		names = append(names, registries.Any)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// HasRelay reports whether the node runs the registry relay.
func (in Input) HasRelay() bool {
	return slices.ContainsFunc(in.registryNames(), func(registry string) bool {
		return slices.ContainsFunc(in.Registries.Endpoints(registry), needsRelay)
	})
}

// relayFile returns the path of one of the relay's files. No registry can have the name of their directory.
func (in Input) relayFile(name string) string {
	return filepath.Join(in.Layout.RegistriesDir, ".relay", name)
}

// RelayConfig is the file from which the relay reads the registries.
func (in Input) RelayConfig() string { return in.relayFile("config.json") }

// RelayIdentity is the file with which the relay and its clients authenticate each other.
func (in Input) RelayIdentity() string { return in.relayFile("identity.pem") }

// addRegistries adds the registry config to the plan. containerd reads that config at each pull, so a change needs no restart.
func (in Input) addRegistries(plan *Plan) error {
	plan.Exclusive = append(plan.Exclusive, in.Layout.RegistriesDir)
	for _, registry := range in.registryNames() {
		content, err := in.hostsFile(registry)
		if err != nil {
			return err
		} else if registry == registries.Any {
			registry = "_default"
		}
		plan.Files = append(plan.Files, File{Path: filepath.Join(in.Layout.RegistriesDir, registry, "hosts.toml"), Mode: 0o600, Content: content})
	}
	for _, host := range slices.Sorted(maps.Keys(in.Registries.Hosts)) {
		if ca := in.Registries.Hosts[host].CA; ca != "" && !slices.ContainsFunc(plan.Files, func(f File) bool { return f.Path == in.caFile(ca) }) {
			plan.Files = append(plan.Files, File{Path: in.caFile(ca), Mode: 0o644, Content: []byte(ca)})
		}
	}
	if !in.HasRelay() {
		return nil
	}
	config, configErr := json.Marshal(in.Registries)
	identity, identityErr := in.Key.LoopbackIdentity(component.RegistryRelay)
	plan.Files = append(plan.Files,
		File{Path: in.RelayConfig(), Mode: 0o600, Content: config, Secret: true},
		File{Path: in.RelayIdentity(), Mode: 0o600, Content: identity, Secret: true})
	return errors.Join(configErr, identityErr)
}

func (in Input) hostsFile(registry string) ([]byte, error) {
	var entries []hostsEntry
	if at := in.Layout.PKI; in.SharesImages() {
		entries = []hostsEntry{{
			Server: layout.URL(in.Node.Address(), layout.SharePort) + ShareRoute, OverridePath: true, Capabilities: []string{"pull", "resolve"},
			CA: []string{at("ca.crt")}, Client: [][]string{{at(component.Balancer + ".crt"), at(component.Balancer + ".key")}},
		}}
	}
	for _, e := range in.Registries.Endpoints(registry) {
		if needsRelay(e) {
			// Keep the endpoint's own certificates: containerd needs them to call the endpoint's token service with a pod's
			// credentials.
			relayed := in.directEntry(e)
			relayed.Server, relayed.OverridePath, relayed.Capabilities = localURL(layout.RelayPort)+"/"+e.Name, true, []string{"pull", "resolve"}
			relayed.CA, relayed.Client = append(relayed.CA, in.RelayIdentity()), append(relayed.Client, []string{in.RelayIdentity(), in.RelayIdentity()})
			entries = append(entries, relayed)
		}
		// Also list the registry itself directly. Some registries hide a repository from the node's credentials without asking for
		// other credentials.
		if !needsRelay(e) || e.Name == registries.Own {
			entries = append(entries, in.directEntry(e))
		}
	}
	// The endpoint that is tried last goes at the top of the file. The order of the other endpoints matters, so they cannot be
	// marshalled as one map.
	content, err := toml.Marshal(entries[len(entries)-1])
	for _, entry := range entries[:len(entries)-1] {
		server := entry.Server
		entry.Server = ""
		key, keyErr := json.Marshal(server) // a JSON string is also a TOML string
		table, tableErr := toml.Marshal(entry)
		content, err = slices.Concat(content, []byte("\n[host."), key, []byte("]\n"), table), errors.Join(err, keyErr, tableErr)
	}
	return content, err
}

// caFile is where containerd reads certificates that a NodeSetting holds.
func (in Input) caFile(certificates string) string {
	return filepath.Join(in.Layout.RegistriesDir, ".ca", fmt.Sprintf("%.8x.pem", sha256.Sum256([]byte(certificates))))
}

func (in Input) directEntry(e registries.Endpoint) (entry hostsEntry) {
	if e.Name != registries.Own { // containerd knows the registry's own address
		entry = hostsEntry{Server: e.String(), OverridePath: e.Path != registries.APIPath, Capabilities: []string{"pull", "resolve"}}
	}
	if e.Scheme == "http" && e.Name != registries.Own {
		return entry
	}
	if entry.SkipVerify = e.Insecure; e.CAFile != "" {
		entry.CA = []string{e.CAFile}
	}
	if e.CA != "" {
		entry.CA = append(entry.CA, in.caFile(e.CA))
	}
	if e.CertFile != "" {
		entry.Client = [][]string{{e.CertFile, cmp.Or(e.KeyFile, e.CertFile)}}
	}
	return entry
}

// ShareRoute is the route at which a node's containerd asks for images that other nodes have.
const ShareRoute = "/others"

// SharesImages reports whether nodes get images from each other.
func (in Input) SharesImages() bool {
	return in.Config.Registries.Share != nil && *in.Config.Registries.Share
}
