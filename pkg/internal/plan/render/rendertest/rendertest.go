// Package rendertest gives tests an input to render.
package rendertest

import (
	"net/netip"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/version"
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
		Components: components.All(),
		Layout:     layout.Under(root, "/var/lib/keelson"), Secrets: secrets, Key: key, CA: pki.PEM(secrets.CA()),
		Build: version.Info{Build: "0123456789abcdef", Kubernetes: "v1.0.0", Pause: "3.0", CoreDNS: "v1.0.1"},
		Node: render.Node{
			Name: "one", Role: clusterinfo.Server, Addresses: []netip.Addr{address.Addr()}, CgroupDriver: facts.SystemdDriver,
			Fixed: clusterinfo.Fixed{
				ClusterDomain: "cluster.local", FlannelBackend: clusterinfo.VXLAN,
				ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16"), PodCIDR: clusterinfo.MustRanges("10.42.0.0/16"),
			},
			PodSubnet: clusterinfo.MustRanges("10.42.0.0/24"),
		},
		Host: facts.Facts{
			Network:          facts.Network{Addresses: []facts.Address{{Prefix: address, Link: "eth0", MTU: 1450}}},
			Resolver:         facts.Resolver{Source: "/etc/resolv.conf", Servers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, Search: []string{"lan"}},
			CanLowerOOMScore: true, OwnsKernel: true, Path: []string{"/usr/bin"}, CABundle: "/etc/ssl/certs/ca-certificates.crt",
			DataDisk: facts.Disk{Size: 16 << 30}, KubeletDisk: facts.Disk{Size: 16 << 30},
		},
	}
}
