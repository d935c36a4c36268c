package config

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/registries"
)

// A NodeSetting is an object of the API with settings for many nodes. It lies under a node's own config.

// maxNodeSettingSize keeps all of a node's settings within one answer of the node API.
const maxNodeSettingSize = 48 << 10

// NodeSettingPrefix is followed by a NodeSetting's name, as the source of a value.
const NodeSettingPrefix = "nodesetting/"

// NodeSetting holds the checked values of one revision of such an object, with its secrets.
type NodeSetting struct {
	Name       string            `json:"name"`
	Revision   string            `json:"revision"`
	Kubelet    v1.Component      `json:"kubelet,omitzero"`
	KubeProxy  v1.Component      `json:"kubeProxy,omitzero"`
	Containerd string            `json:"containerd,omitempty"`
	Registries registries.Config `json:"registries,omitzero"`
}

// NodeSettingValues is the part of the object's spec that holds settings. Its CRD allows no other keys in it.
type NodeSettingValues struct {
	Kubelet    map[string]any `json:"kubelet"`
	KubeProxy  map[string]any `json:"kubeProxy"`
	Containerd string         `json:"containerd"`
	Registries struct {
		Mirrors map[string]any `json:"mirrors"`
		Configs map[string]struct {
			AuthSecret string         `json:"authSecret"`
			CA         string         `json:"ca"`
			TLS        map[string]any `json:"tls"`
		} `json:"configs"`
	} `json:"registries"`
}

// Check applies the rules of a config file to the values. credentials looks up a Secret's user and password for a registry.
func (v NodeSettingValues) Check(name string, credentials func(secret, host string) (user, password string, err error)) (NodeSetting, error) {
	l := newLoader(Sources{Names: Names{Any: true}, Agent: true})
	read := func(value any, apply func(root *node)) {
		text, _ := json.Marshal(value) // it was made of JSON's values
		if root, wrong := parse([]byte(asYAML(string(text))), place{Source: name}); wrong != nil {
			l.faults = append(l.faults, *wrong)
		} else {
			apply(root)
		}
	}
	read(map[string]any{"kubelet": v.Kubelet, "kubeProxy": v.KubeProxy}, func(root *node) { l.applySection(pair{Name: "spec", Value: root}, "spec") })
	l.checkArguments(Components{})
	configs := map[string]any{}
	for _, host := range slices.Sorted(maps.Keys(v.Registries.Configs)) {
		given := v.Registries.Configs[host]
		entry := map[string]any{"tls": given.TLS}
		if configs[host] = entry; given.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(given.CA)) {
			l.fail(place{}, "the ca of %s is no certificate in PEM", quote(host))
		}
		if given.AuthSecret != "" {
			user, password, err := credentials(given.AuthSecret, host)
			if err != nil {
				return NodeSetting{}, err
			}
			entry["auth"] = map[string]string{"username": user, "password": password}
		}
	}
	read(map[string]any{"mirrors": v.Registries.Mirrors, "configs": configs}, l.readRegistries)
	if _, ignored, err := (ContainerdDropIn{Text: v.Containerd}).Settings(); err != nil {
		l.fail(place{}, "containerd is not valid TOML (%s); correct it", strings.TrimPrefix(err.Error(), "toml: "))
	} else if len(ignored) > 0 {
		l.fail(place{}, "containerd has %s, which the node sets itself; take it out", strings.Join(ignored, " and "))
	}
	if len(l.faults) > 0 {
		return NodeSetting{}, l.withoutLines()
	}
	for host, given := range v.Registries.Configs {
		if address, err := parseEndpoint(host); err == nil {
			host = registries.Canonical(address.Host)
		}
		access := l.Registries.Hosts[host]
		access.CA = given.CA
		l.Registries.Hosts[host] = access
	}
	s := NodeSetting{Name: name, Kubelet: l.Spec.Kubelet, KubeProxy: l.Spec.KubeProxy, Containerd: v.Containerd, Registries: l.Registries}
	if len(jsonOf(s)) > maxNodeSettingSize {
		return NodeSetting{}, errors.New("its settings are larger than 48 KiB; split them")
	}
	return s, nil
}

// WithRevision returns the setting with a revision that follows from its values. With a secret salt, the revision tells nothing of them.
func (s NodeSetting) WithRevision(salt []byte) NodeSetting {
	s.Revision = fmt.Sprintf("%.6x", sha256.Sum256(append(slices.Clone(salt), jsonOf(s)...)))
	return s
}

// RevisionsOf lists the revisions of some settings.
func RevisionsOf(settings []NodeSetting) clusterinfo.Revisions {
	revisions := clusterinfo.Revisions{}
	for _, s := range settings {
		revisions[s.Name] = s.Revision
	}
	return revisions
}

// Over returns the config with the settings' values wherever it has none of its own. Of two settings, the later name wins.
func (l *Loaded) Over(settings []NodeSetting) *Loaded {
	if len(settings) == 0 {
		return l
	}
	both := *l
	both.origins = maps.Clone(l.origins)
	for _, s := range slices.SortedFunc(slices.Values(settings), func(a, b NodeSetting) int { return cmp.Compare(b.Name, a.Name) }) {
		at := place{Source: NodeSettingPrefix + s.Name}
		both.fillComponent("kubelet", &both.Spec.Kubelet, s.Kubelet, at)
		both.fillComponent("kubeProxy", &both.Spec.KubeProxy, s.KubeProxy, at)
		both.Registries.Mirrors = fill(&both, mirrorsKey, both.Registries.Mirrors, s.Registries.Mirrors, at)
		both.Registries.Hosts = fill(&both, configsKey, both.Registries.Hosts, s.Registries.Hosts, at)
		if s.Containerd != "" && both.Spec.RuntimeEndpoint == "" {
			both.Containerd = append([]ContainerdDropIn{{at.Source, s.Containerd}}, both.Containerd...)
		}
	}
	return &both
}

// fill returns a mapping with the entries that it lacks added from another.
func fill[T any](l *Loaded, key string, own, under map[string]T, at place) map[string]T {
	if len(under) == 0 {
		return own
	}
	both := map[string]T{}
	for name, value := range under {
		// An entry of kubelet.config may be a whole mapping.
		if key != "kubelet.config" || !slices.ContainsFunc(slices.Collect(maps.Keys(own)), func(whole string) bool { return strings.HasPrefix(name, whole+".") }) {
			if _, has := own[name]; !has {
				both[name], l.origins[key+"."+name] = value, at
			}
		}
	}
	maps.Copy(both, own)
	return both
}

func (l *Loaded) fillComponent(section string, own *v1.Component, under v1.Component, at place) {
	// The kubelet prefers a flag to the same setting in its config file, so --max-pods must give way to maxPods too.
	nameOf := func(text string) string {
		name, _, _ := strings.Cut(text, "=")
		name, _, _ = strings.Cut(name, ".")
		return strings.ToLower(strings.ReplaceAll(name, "-", ""))
	}
	taken := slices.AppendSeq(slices.Clone(own.ExtraArgs), maps.Keys(own.Config))
	args := slices.DeleteFunc(slices.Clone(under.ExtraArgs), func(arg string) bool {
		return slices.ContainsFunc(taken, func(other string) bool { return nameOf(other) == nameOf(arg) })
	})
	if key := section + ".extraArgs"; len(args) > 0 {
		source := at
		if len(own.ExtraArgs) > 0 {
			source.Source = fmt.Sprintf("%s (%d), then %s", at.Source, len(args), l.origins[key])
		}
		own.ExtraArgs, l.origins[key] = append(args, own.ExtraArgs...), source
	}
	own.ExtraEnv = fill(l, section+".extraEnv", own.ExtraEnv, under.ExtraEnv, at)
	own.Config = fill(l, section+".config", own.Config, under.Config, at)
}

const mirrorsKey, configsKey = "registries.mirrors", "registries.configs"

// BesideSpec lists the settings that are no keys of the config file: the registries' entries, and containerd's drop-ins.
func (l *Loaded) BesideSpec() (settings []Setting) {
	sourceOf := func(key string) string { return cmp.Or(l.origins[key].Source, l.registriesPath) }
	for _, host := range slices.Sorted(maps.Keys(l.Registries.Mirrors)) {
		endpoints := []string{}
		for _, address := range l.Registries.Mirrors[host].Endpoints {
			endpoints = append(endpoints, address.String())
		}
		settings = append(settings, Setting{Key: mirrorsKey + "." + host, Value: endpoints, Source: sourceOf(mirrorsKey + "." + host)})
	}
	for _, host := range slices.Sorted(maps.Keys(l.Registries.Hosts)) {
		settings = append(settings, Setting{Key: configsKey + "." + host, Value: "", Source: sourceOf(configsKey + "." + host), Hidden: true})
	}
	for _, dropIn := range l.Containerd {
		settings = append(settings, Setting{Key: ContainerdDropIns, Value: "", Source: dropIn.Path, Hidden: true})
	}
	return settings
}
