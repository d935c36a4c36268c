// Package defaults holds a distribution's own defaults for cluster-wide config keys. The package does no I/O.
//
// Only the first server of a new cluster reads them. It stores them in clusterinfo.Fixed, which every other node gets when it
// joins and which every snapshot holds. So a later build with other defaults changes no existing cluster.
package defaults

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// Defaults holds checked defaults. The zero value has none.
type Defaults struct {
	// Changeable has the defaults of the keys that a running cluster can change, and Fixed those that are fixed at first boot.
	Changeable, Fixed clusterinfo.Settings
}

// Parse checks a distribution's defaults, which are given by config key. names lists the profiles and stacks of the build.
func Parse(given map[string][]string, names config.Names) (Defaults, error) {
	if len(given) == 0 {
		return Defaults{}, nil
	}
	vetted, err := vet(given)
	if err != nil {
		return Defaults{}, fmt.Errorf("config defaults: %w", err)
	}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(given)) {
		_, changeable := vetted.Declared[key]
		_, fixed := vetted.Fixed[key]
		if why := whyRefused(key, changeable || fixed, vetted.Spec, names); why != "" {
			errs = append(errs, fmt.Errorf("config default %q: %s", key, why))
		}
	}
	return Defaults{Changeable: vetted.Declared, Fixed: vetted.Fixed}, errors.Join(errs...)
}

func whyRefused(key string, clusterWide bool, spec v1.Spec, names config.Names) string {
	unknown := func(noun string, known []string, values ...string) string {
		if i := slices.IndexFunc(values, func(value string) bool { return !slices.Contains(known, value) }); i >= 0 {
			return fmt.Sprintf("this build has no %s %q", noun, values[i])
		}
		return ""
	}
	switch {
	case !clusterWide:
		return "only a key that is the same on every node can have one; put a component's settings into a profile"
	// Servers read these three straight from the cluster's store, which does not hold the defaults.
	case key == "vip.address", key == "vip.pool", key == "certificates.lifetime":
		return "each cluster must set this key itself"
	case key == "profile":
		return unknown("profile", names.Profiles, spec.Profile)
	case key == "enable":
		return unknown("opt-in stack", names.OptIn, spec.Enable...)
	case key == "disable":
		return unknown("stack", append(clusterinfo.Switches(), names.Stacks...), spec.Disable...)
	case key == "cni" && spec.CNI == clusterinfo.Cilium:
		return unknown("stack", names.Stacks, spec.CNI)
	}
	return ""
}

// vet checks values as if a config file held them.
func vet(values map[string][]string) (config.Vetted, error) {
	spec := map[string]any{}
	for key, items := range values {
		var value any = append([]string{}, items...)
		if len(items) == 1 {
			value = items[0]
		}
		if section, name, nested := strings.Cut(key, "."); !nested {
			spec[key] = value
		} else if inner, exists := spec[section].(map[string]any); exists {
			inner[name] = value
		} else {
			spec[section] = map[string]any{name: value}
		}
	}
	file, err := json.Marshal(map[string]any{"apiVersion": v1.APIVersion, "kind": v1.Kind, "spec": spec})
	if err != nil {
		return config.Vetted{}, err
	}
	return config.Vet(file, false)
}

// WithFixed returns the spec of a new cluster's first server: its config, with the default for each fixed key that the config
// does not set. It fails if those defaults contradict the config, and then returns the config alone.
func (d Defaults) WithFixed(loaded *config.Loaded) (v1.Spec, error) {
	spec := loaded.Spec
	fields := map[string]*string{
		"cni": &spec.CNI, "clusterDomain": &spec.ClusterDomain, "clusterDNS": &spec.ClusterDNS,
		"serviceCIDR": &spec.ServiceCIDR, "podCIDR": &spec.PodCIDR, "flannel.backend": &spec.Flannel.Backend,
	}
	var used []string
	for _, key := range slices.Sorted(maps.Keys(d.Fixed)) {
		// "cni" sorts first, so spec.CNI is final here.
		if loaded.Given(key) || key == "flannel.backend" && spec.CNI != clusterinfo.Flannel {
			continue
		} else if fields[key] == nil {
			return loaded.Spec, fmt.Errorf("this build cannot apply its default for %s", key)
		}
		*fields[key], used = d.Fixed[key], append(used, key+" "+d.Fixed[key])
	}
	if len(used) == 0 {
		return spec, nil
	}
	// These are the keys that the config's rules compare with a fixed key.
	merged := map[string][]string{"routedNetworks": spec.RoutedNetworks, "vip.pool": spec.VIP.Pool}
	fields["nodeIP"], fields["vip.address"] = &spec.NodeIP, &spec.VIP.Address
	for key, field := range fields {
		if *field != "" {
			merged[key] = []string{*field}
		}
	}
	if _, err := vet(merged); err != nil {
		return loaded.Spec, fmt.Errorf("the config does not fit this distribution's defaults (%s): %w", strings.Join(used, ", "), err)
	}
	return spec, nil
}

// String lists the defaults for a message.
func (d Defaults) String() string {
	var items []string
	for _, settings := range []clusterinfo.Settings{d.Changeable, d.Fixed} {
		for key, value := range settings {
			items = append(items, key+": "+value)
		}
	}
	slices.Sort(items)
	return strings.Join(items, "; ")
}
