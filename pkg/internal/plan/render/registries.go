package render

import (
	"cmp"
	"encoding/json"
	"errors"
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

// needsRelay is true of what hosts.toml cannot say.
func needsRelay(e registries.Endpoint) bool { return len(e.Rewrites) > 0 || e.Secret != "" }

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

// relayFile is in a directory whose name no registry can have.
func (in Input) relayFile(name string) string {
	return filepath.Join(in.Layout.RegistriesDir, ".relay", name)
}

// RelayConfig is the file from which the relay reads the registries.
func (in Input) RelayConfig() string { return in.relayFile("config.json") }

// RelayIdentity is the file by which the relay and its clients know each other.
func (in Input) RelayIdentity() string { return in.relayFile("identity.pem") }

// addRegistries adds what pulls go by. containerd reads it at each one, so a change does not restart it.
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
			// The endpoint's own certificates are for its token service, which containerd calls with a pod's credentials.
			relayed := directEntry(e)
			relayed.Server, relayed.OverridePath, relayed.Capabilities = localURL(layout.RelayPort)+"/"+e.Name, true, []string{"pull", "resolve"}
			relayed.CA, relayed.Client = append(relayed.CA, in.RelayIdentity()), append(relayed.Client, []string{in.RelayIdentity(), in.RelayIdentity()})
			entries = append(entries, relayed)
		}
		// Some registries hide a repository from the node's credentials in ways that ask for no others.
		if !needsRelay(e) || e.Name == registries.Own {
			entries = append(entries, directEntry(e))
		}
	}
	// The last one to be asked stands at the top. The others' order counts, so they cannot be one map.
	content, err := toml.Marshal(entries[len(entries)-1])
	for _, entry := range entries[:len(entries)-1] {
		server := entry.Server
		entry.Server = ""
		key, keyErr := json.Marshal(server) // a TOML string too
		table, tableErr := toml.Marshal(entry)
		content, err = slices.Concat(content, []byte("\n[host."), key, []byte("]\n"), table), errors.Join(err, keyErr, tableErr)
	}
	return content, err
}

func directEntry(e registries.Endpoint) (entry hostsEntry) {
	if e.Name != registries.Own { // which containerd knows
		entry = hostsEntry{Server: e.String(), OverridePath: e.Path != registries.APIPath, Capabilities: []string{"pull", "resolve"}}
	}
	if e.Scheme == "http" && e.Name != registries.Own {
		return entry
	}
	if entry.SkipVerify = e.Insecure; e.CAFile != "" {
		entry.CA = []string{e.CAFile}
	}
	if e.CertFile != "" {
		entry.Client = [][]string{{e.CertFile, cmp.Or(e.KeyFile, e.CertFile)}}
	}
	return entry
}

// ShareRoute is where a node's containerd asks for what any other node has.
const ShareRoute = "/others"

// SharesImages reports whether nodes get images from each other.
func (in Input) SharesImages() bool {
	return in.Config.Registries.Share != nil && *in.Config.Registries.Share
}
