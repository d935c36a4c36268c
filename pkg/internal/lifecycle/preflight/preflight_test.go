package preflight

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func goodHost() Subject {
	return Subject{
		Layout: layout.New("/var/lib/keelson"), Now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), InstallSize: 400 << 20,
		Record: nodestate.Record{Fixed: clusterinfo.Fixed{PodCIDR: clusterinfo.MustRanges("10.42.0.0/16"), ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16")}},
		Facts: facts.Facts{
			Controllers: []string{"cpu", "cpuset", "memory", "pids"},
			DataDisk:    facts.Disk{Free: 10 << 30},
			Resolver:    facts.Resolver{Source: "/etc/resolv.conf", Servers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}},
			Network: facts.Network{
				Addresses: []facts.Address{{Prefix: netip.MustParsePrefix("192.0.2.5/24"), Link: "eth0"}},
				Routes:    []facts.Route{route("0.0.0.0/0", "192.0.2.1"), route("192.0.2.0/24", "")},
			},
		},
	}
}

func route(to, via string) facts.Route {
	gateway, _ := netip.ParseAddr(via)
	return facts.Route{To: netip.MustParsePrefix(to), Link: "eth0", Via: gateway}
}

func TestChecksOfFacts(t *testing.T) {
	withRoute := func(to, via string) func(*Subject) {
		return func(s *Subject) { s.Facts.Network.Routes = append(s.Facts.Network.Routes, route(to, via)) }
	}
	for name, tc := range map[string]struct {
		change func(*Subject)
		want   []string
	}{
		"a good host": {func(*Subject) {}, nil},
		"Raspberry Pi": {func(s *Subject) { s.Facts.Controllers = []string{"cpu", "cpuset", "pids"} },
			[]string{"error: the memory cgroup controller is off"}},
		"cgroup v1": {func(s *Subject) { s.Facts.CgroupV1 = true },
			[]string{"warning: this host uses cgroup v1, which Kubernetes has deprecated"}},
		"noexec overlay": {func(s *Subject) { s.Facts.DataDisk.Overlay, s.Facts.DataDisk.NoExec = true, true }, []string{
			"error: /var/lib/keelson is on overlayfs, which cannot hold containers' layers", "error: /var/lib/keelson is mounted noexec",
		}},
		"no room for a first boot": {func(s *Subject) { s.Facts.DataDisk.Free = 900 << 20 },
			[]string{"error: /var/lib/keelson has 900 MiB free, and a first boot needs 912 MiB"}},
		"a full disk does not keep a node down": {func(s *Subject) { s.Facts.DataDisk.Free, s.Record.Created = 0, true }, nil},
		"no clock battery": {func(s *Subject) { s.Now = time.Unix(60, 0).UTC() },
			[]string{"error: the clock says 1970-01-01, which is before this program was written"}},
		"an attached network around both ranges": {withRoute("10.0.0.0/8", ""), []string{
			"error: podCIDR 10.42.0.0/16 overlaps the host's network 10.0.0.0/8 on eth0",
			"error: serviceCIDR 10.43.0.0/16 overlaps the host's network 10.0.0.0/8 on eth0",
		}},
		"a routed network inside a range": {withRoute("10.43.5.0/24", "192.0.2.1"),
			[]string{"error: serviceCIDR 10.43.0.0/16 overlaps the host's network 10.43.5.0/24 on eth0"}},
		"a wide route": {withRoute("10.42.0.0/15", "192.0.2.1"), []string{
			"warning: podCIDR 10.42.0.0/16 hides part of the route to 10.42.0.0/15 on eth0",
			"warning: serviceCIDR 10.43.0.0/16 hides part of the route to 10.42.0.0/15 on eth0",
		}},
		"a VPN's half of everything": {withRoute("0.0.0.0/1", ""), nil},
		"an overlap that came later": {func(s *Subject) { withRoute("10.42.1.0/24", "")(s); s.Record.Created = true },
			[]string{"warning: podCIDR 10.42.0.0/16 overlaps the host's network 10.42.1.0/24 on eth0"}},
		"host-gw's own routes": {func(s *Subject) {
			withRoute("10.42.1.0/24", "192.0.2.6")(s)
			s.Record.Created, s.Record.FlannelBackend = true, clusterinfo.HostGW
		}, nil},
		"the second family": {func(s *Subject) {
			withRoute("fd43::/64", "")(s)
			s.Record.PodCIDR, s.Record.ServiceCIDR = clusterinfo.MustRanges("10.42.0.0/16,fd42::/56"), clusterinfo.MustRanges("10.43.0.0/16,fd43::/112")
		}, []string{"error: serviceCIDR fd43::/112 overlaps the host's network fd43::/64 on eth0"}},
		"the host asks the cluster's DNS": {func(s *Subject) { s.Facts.Resolver.Servers = []netip.Addr{netip.MustParseAddr("10.43.0.10")} },
			[]string{"warning: /etc/resolv.conf names no DNS server that pods can reach: cluster names will resolve, outside names will not"}},
	} {
		t.Run(name, func(t *testing.T) {
			subject := goodHost()
			tc.change(&subject)
			var got []string
			for _, check := range []func(context.Context, Subject) health.Problems{checkCgroups, checkDisk, checkClock, checkRanges, checkResolver} {
				for _, problem := range check(t.Context(), subject) {
					if got = append(got, string(problem.Severity)+": "+problem.Message); problem.Fix == "" || problem.Code == "" {
						t.Errorf("%+v lacks a fix or a code", problem)
					}
				}
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestAtLeast(t *testing.T) {
	for kernel, want := range map[string]bool{"5.4.0-190-generic": false, "5.13": true, "5.14.0-427.el9.x86_64": true, "6.6.31+rpt-rpi-v8": true, "4.18.0": false} {
		if got := atLeast(kernel, 5, 13, 0); got != want {
			t.Errorf("%s: got %t", kernel, got)
		}
	}
}

func TestListenersNamesTheProcess(t *testing.T) {
	own, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	if got := listeners()[own.Addr().(*net.TCPAddr).Port]; got.name != "preflight.test" || got.pid != os.Getpid() {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyRepeatedTLSCallsTellOfAnOldCluster(t *testing.T) {
	const hello = "\x16\x03\x01"
	for name, test := range map[string]struct {
		calls []string
		found bool
	}{
		"silence":              {nil, false},
		"one call":             {[]string{hello}, false},
		"a port scan":          {[]string{"", "", "GET / HTTP/1.0", "GET / HTTP/1.0"}, false},
		"a member that is due": {[]string{hello, "", hello}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			port, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer port.Close()
			// They wait in the listener's queue.
			for _, call := range test.calls {
				conn, err := net.Dial("tcp", port.Addr().String())
				if err == nil {
					_, err = conn.Write([]byte(call))
					conn.Close()
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			got := checkOldPeers(port)
			if (got != nil) != test.found || test.found && (got[0].Code != "old-cluster" || !strings.Contains(got[0].Fix, "--server https://127.0.0.1:9345")) {
				t.Errorf("got %v", got)
			}
		})
	}
}
