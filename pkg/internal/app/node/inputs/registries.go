package inputs

import (
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
)

// checkRegistries looks at the files that pulls depend on.
func checkRegistries(in *Inputs) {
	hosts := in.Config.Registries.Hosts
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		if _, err := registryproxy.TLS(hosts[host]); err != nil {
			in.warn(health.CodeRegistryTLS, "put the file there, or correct its path in the registries' file", "pulls that may ask "+host+" will fail: "+err.Error())
		}
	}
}
