package facts

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
	"keelson.dev/keelson/pkg/internal/platform/textfile"
)

const maxResolvConf = 64 << 10

// Resolver is the part of a resolv.conf that pods can use.
type Resolver struct {
	// Source is the path of the file that was read.
	Source string
	// Servers leaves out addresses that are unreachable or mean something else inside a pod, such as loopback.
	Servers []netip.Addr
	Search  []string
	Options []string
}

// ReadResolver reads the named resolv.conf. With no name it reads the host's. If the host's file names only a local stub resolver, it
// reads the file in which the stub lists its upstream servers.
func ReadResolver(root, named string) (Resolver, error) {
	if named != "" {
		resolver, err := readResolvConf(root, named)
		if err != nil {
			return resolver, fmt.Errorf("resolvConf: %w; name a file in the format of /etc/resolv.conf", err)
		}
		return resolver, nil
	}
	own, err := readResolvConf(root, "/etc/resolv.conf")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return own, err
	}
	if len(own.Servers) > 0 {
		return own, nil
	}
	for _, path := range []string{
		"/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf",
	} {
		if behind, err := readResolvConf(root, path); err == nil && len(behind.Servers) > 0 {
			// dnsmasq's file has servers only.
			if len(behind.Search) == 0 {
				behind.Search = own.Search
			}
			return behind, nil
		}
	}
	return own, nil
}

func readResolvConf(root, path string) (Resolver, error) {
	content, err := readlimit.File(filepath.Join(root, path), maxResolvConf)
	resolver := parseResolvConf(string(content))
	resolver.Source = path
	return resolver, err
}

// parseResolvConf skips what it does not understand, as the C library does.
func parseResolvConf(content string) Resolver {
	var r Resolver
	for _, line := range strings.FieldsFunc(textfile.Decode([]byte(content)), func(c rune) bool { return c == '\n' || c == '\r' }) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "nameserver":
			// Keep link-local IPv4 servers, because cloud providers use them. A pod cannot reach a link-local IPv6 server.
			addr, err := netip.ParseAddr(fields[1])
			if addr = addr.Unmap(); err == nil && (addr.Is4() || addr.IsGlobalUnicast()) && !addr.IsLoopback() && !addr.IsUnspecified() && !slices.Contains(r.Servers, addr) {
				r.Servers = append(r.Servers, addr)
			}
		case "search", "domain":
			r.Search = slices.DeleteFunc(fields[1:], func(domain string) bool { return domain == "." })
		case "options":
			r.Options = append(r.Options, fields[1:]...)
		}
	}
	return r
}

// Upstreams returns the servers that the cluster's DNS may forward to: those in an address family that pods have. It skips servers in
// the Service range, which would be the cluster's DNS itself.
func (r Resolver) Upstreams(services clusterinfo.Ranges) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(r.Servers), func(server netip.Addr) bool {
		return services.Contains(server) || !services.Has(clusterinfo.FamilyOf(server))
	})
}
