// Package rendertest gives tests an input to render.
package rendertest

import (
	"net/netip"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/host"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/version"
)

// Server is a server with no config on an ordinary host whose root directory is root.
func Server(t *testing.T, root string) render.Input {
	t.Helper()
	secrets, err := pki.NewSecrets(time.Now())
	if err != nil {
		t.Fatal(err)
	}
	key, err := pki.NewNodeKey()
	if err != nil {
		t.Fatal(err)
	}
	address := netip.MustParsePrefix("192.0.2.5/24")
	return render.Input{
		Layout: layout.Under(root, "/var/lib/keelson"), Secrets: secrets, Key: key, CA: pki.PEM(secrets.CA()),
		Build: version.Info{Build: "0123456789abcdef", Kubernetes: "v1.0.0", Pause: "3.0", CoreDNS: "v1.0.1"},
		Node: render.Node{
			Name: "one", Role: cluster.Server, Addresses: []netip.Addr{address.Addr()}, CgroupDriver: host.SystemdDriver,
			Fixed: cluster.Fixed{
				ClusterDomain: "cluster.local", FlannelBackend: cluster.VXLAN,
				ServiceCIDR: cluster.MustRanges("10.43.0.0/16"), PodCIDR: cluster.MustRanges("10.42.0.0/16"),
			},
			PodSubnet: cluster.MustRanges("10.42.0.0/24"),
		},
		Host: host.Facts{
			Network:          host.Network{Addresses: []host.Address{{Prefix: address, Link: "eth0", MTU: 1450}}},
			Resolver:         host.Resolver{Source: "/etc/resolv.conf", Servers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, Search: []string{"lan"}},
			CanLowerOOMScore: true, OwnsKernel: true, Path: []string{"/usr/bin"}, CABundle: "/etc/ssl/certs/ca-certificates.crt",
			DataDisk: host.Disk{Size: 16 << 30}, KubeletDisk: host.Disk{Size: 16 << 30},
		},
	}
}
