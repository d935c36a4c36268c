package node

import (
	"context"
	"crypto/tls"
	"maps"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
)

// checkRegistries looks at the files that pulls depend on.
func (s *Survey) checkRegistries() {
	hosts := s.Config.Registries.Hosts
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		if _, err := registryproxy.TLS(hosts[host]); err != nil {
			s.warn("registry-tls", "put the file there, or correct its path in the registries' file", "pulls that may ask "+host+" will fail: "+err.Error())
		}
	}
}

func (p *pass) reachRelay(ctx context.Context) error {
	config, err := registryproxy.MutualTLS(p.input.RelayIdentity())
	if err != nil {
		return err
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", layout.Local(layout.RelayPort))
	if err != nil {
		return err
	}
	return conn.Close()
}
