package facts

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func TestParseResolvConf(t *testing.T) {
	for _, test := range []struct{ name, content, want string }{
		{"empty", "", "[] [] []"},
		{"plain", "nameserver 192.0.2.1\nsearch a.example b.example\noptions ndots:2\noptions rotate", "[192.0.2.1] [a.example b.example] [ndots:2 rotate]"},
		{"BOM and CRLF", "\ufeffnameserver 192.0.2.1\r\nsearch a.example\r\n", "[192.0.2.1] [a.example] []"},
		{"comments", "# nameserver 192.0.2.9\n;nameserver 192.0.2.8\n\tnameserver\t192.0.2.1#office\nsearch a ; b", "[192.0.2.1] [a] []"},
		{"repeats", "nameserver 192.0.2.2\nnameserver 192.0.2.1\nnameserver ::ffff:192.0.2.2", "[192.0.2.2 192.0.2.1] [] []"},
		{"local", "nameserver 127.0.0.53\nnameserver ::1\nnameserver ::ffff:127.0.0.1\nnameserver 0.0.0.0", "[] [] []"},
		{"link-local and IPv6", "nameserver fe80::1%eth0\nnameserver 2001:db8::1\nnameserver 169.254.0.2", "[2001:db8::1 169.254.0.2] [] []"},
		{"nonsense", "nameserver\nnameserver dns.example\nnameserver 192.0.2.1:53\nsortlist 192.0.2.0", "[] [] []"},
		{"the last search wins", "search a b\ndomain c", "[] [c] []"},
		{"the root is no domain", "search a\nsearch .", "[] [] []"},
	} {
		r := parseResolvConf(test.content)
		if got := fmt.Sprint(r.Servers, r.Search, r.Options); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestNoLocalServerComesOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	found := 0
	for range 5000 {
		content := pick("", "\ufeff")
		for range random.IntN(6) {
			content += pick("", "", " ", "#") + pick("nameserver", "nameserver", "search") + pick(" ", "\t", "") +
				pick("", "", "::ffff:", "0:0:0:0:0:FFFF:", "::", "0") +
				pick("127.0.0.1", fmt.Sprintf("127.%d.0.53", random.IntN(256)), "127.1", "7f00:1", "0.0.0.0", "1", "192.0.2.1") +
				pick("", "", "%lo", "#53", " x", "\x00") + pick("\n", "\r\n", "\r", "")
		}
		for _, server := range parseResolvConf(content).Servers {
			found++
			if text := server.WithZone("").String(); strings.HasPrefix(text, "127.") || text == "0.0.0.0" || text == "::1" || server.Is4In6() {
				t.Fatalf("%q gives %s", content, server)
			}
		}
	}
	if found == 0 {
		t.Error("no input had a usable server")
	}
}

func TestReadResolver(t *testing.T) {
	const (
		own, resolved    = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
		manager, dnsmasq = "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf"
		stub, upstream   = "nameserver 127.0.0.53\nsearch own\noptions trust-ad\n", "nameserver 192.0.2.1\n"
	)
	type files = map[string]string
	for _, test := range []struct {
		name, named string
		files       files
		want        string
	}{
		{"no file", "", nil, "{/etc/resolv.conf [] [] []}"},
		{"the host's own", "", files{own: "nameserver 127.0.0.1\nnameserver 192.0.2.9", resolved: upstream}, "{/etc/resolv.conf [192.0.2.9] [] []}"},
		{"systemd-resolved", "", files{own: stub, resolved: upstream + "search behind"}, "{" + resolved + " [192.0.2.1] [behind] []}"},
		{"NetworkManager", "", files{own: stub, resolved: stub, manager: upstream}, "{" + manager + " [192.0.2.1] [own] []}"},
		{"dnsmasq", "", files{own: stub, dnsmasq: upstream}, "{" + dnsmasq + " [192.0.2.1] [own] []}"},
		{"a stub with nothing behind it", "", files{own: stub}, "{/etc/resolv.conf [] [own] [trust-ad]}"},
		{"a named file is final", "/mine", files{"/mine": stub, own: upstream, resolved: upstream}, "{/mine [] [own] [trust-ad]}"},
		{"a named file is missing", "/mine", files{own: upstream}, "resolvConf: open /mine: no such file or directory; name a file in the format of /etc/resolv.conf"},
		{"too large", "", files{own: strings.Repeat("#", maxResolvConf+1)}, "/etc/resolv.conf is larger than 64 KiB"},
	} {
		root := t.TempDir()
		for path, content := range test.files {
			must(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
			must(t, os.WriteFile(root+path, []byte(content), 0o644))
		}
		resolver, err := ReadResolver(root, test.named)
		got := fmt.Sprint(resolver)
		if err != nil {
			got = strings.ReplaceAll(err.Error(), root, "")
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestUpstreamsAreOutsideTheClusterAndOfItsFamilies(t *testing.T) {
	r := parseResolvConf("nameserver 10.43.0.10\nnameserver fd43::a\nnameserver 192.0.2.1\nnameserver 2001:db8::1")
	for services, want := range map[string]string{
		"10.43.0.0/16": "[192.0.2.1]", "fd43::/112": "[2001:db8::1]", "10.43.0.0/16,fd43::/112": "[192.0.2.1 2001:db8::1]",
	} {
		if got := fmt.Sprint(r.Upstreams(clusterinfo.MustRanges(services))); got != want {
			t.Errorf("%s: got %s", services, got)
		}
	}
}

func TestChoose(t *testing.T) {
	on := func(link, prefix string) Address { return Address{netip.MustParsePrefix(prefix), link, 1500} }
	route := func(to, link, via string) Route {
		gateway, _ := netip.ParseAddr(via)
		return Route{netip.MustParsePrefix(to), link, gateway}
	}
	eth0, alias, eth1 := on("eth0", "192.0.2.10/24"), on("eth0", "203.0.113.10/24"), on("eth1", "198.51.100.10/24")
	docker, shared, bridge := on("docker0", "172.17.0.1/16"), on("lo", "203.0.113.99/32"), on("br-lan", "192.0.2.20/24")
	six := on("eth1", "2001:db8::1/64")
	viaEth0, viaEth1 := route("0.0.0.0/0", "eth0", "203.0.113.1"), route("0.0.0.0/0", "eth1", "198.51.100.1")
	for _, test := range []struct {
		name           string
		addresses      []Address
		routes         []Route
		previous, want Address
	}{
		{name: "no address"},
		{name: "one card and no default route", addresses: []Address{eth0}, routes: []Route{route("192.0.2.0/24", "eth0", "")}, want: eth0},
		{name: "a docker bridge comes first", addresses: []Address{docker, eth0}, want: eth0},
		{name: "only a docker bridge", addresses: []Address{docker}},
		{name: "a card beats the loopback link", addresses: []Address{shared, eth0}, want: eth0},
		{name: "only the loopback link", addresses: []Address{shared, docker}, want: shared},
		{name: "the preferred default route", addresses: []Address{eth0, eth1}, routes: []Route{viaEth1, viaEth0}, want: eth1},
		{name: "the gateway's network", addresses: []Address{eth0, alias}, routes: []Route{viaEth0}, want: alias},
		{name: "a default route with no gateway", addresses: []Address{eth0, eth1}, routes: []Route{route("0.0.0.0/0", "eth1", "")}, want: eth1},
		{name: "a bridge with the default route", addresses: []Address{eth1, bridge}, routes: []Route{route("0.0.0.0/0", "br-lan", "192.0.2.1")}, want: bridge},
		{name: "the other family's default route", addresses: []Address{eth0, eth1}, routes: []Route{route("::/0", "eth1", "fe80::1"), viaEth0}, want: eth0},
		{name: "a link-local gateway", addresses: []Address{on("eth0", "fd00::1/64"), six}, routes: []Route{route("::/0", "eth1", "fe80::1")}, want: six},
		{name: "sticky", addresses: []Address{eth0, eth1}, routes: []Route{viaEth1}, previous: eth0, want: eth0},
		{name: "the old address is gone", addresses: []Address{eth0, eth1}, routes: []Route{viaEth1}, previous: alias, want: eth1},
	} {
		if got, ok := (Network{test.addresses, test.routes}).Choose(test.previous.Prefix.Addr()); got != test.want || ok != test.want.Prefix.IsValid() {
			t.Errorf("%s: got %v, %t; want %v", test.name, got, ok, test.want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
