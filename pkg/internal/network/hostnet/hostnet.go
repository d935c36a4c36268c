// Package hostnet keeps the node's part of the host's network in place: sysctls, the route to Services
// and the node's nftables tables. It never changes a rule, route or link of another program.
package hostnet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/netpol"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Keeper makes the host's network match a plan, as often as it is asked to.
type Keeper struct {
	Layout layout.Layout
	// RestartProxy makes kube-proxy write its rules again. On its own, kube-proxy checks them only once an hour.
	RestartProxy func(context.Context) error
	Log          *slog.Logger

	mu sync.Mutex
	// seen holds the tables that had rules at the last call of Ensure.
	seen map[string]bool
	// looksWithoutProxy counts the calls of Ensure since kube-proxy's table was lost.
	looksWithoutProxy int
}

// Ensure restores whatever is missing. If nothing is missing, it starts no program and writes nothing.
func (k *Keeper) Ensure(ctx context.Context, want render.Network) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Join(keepRouters(want), ensureSysctls(want.Sysctls), ensureRoutes(want), k.ensureRules(ctx, want))
}

// keepRouters makes links keep accepting router advertisements. It must run before IPv6 forwarding is turned on, or a link that learns
// its default route from advertisements would drop that route.
func keepRouters(want render.Network) error {
	if _, forwards := want.Sysctls[render.IPv6Forwarding]; !forwards || readSysctl(render.IPv6Forwarding) == "1" {
		return nil
	}
	links, err := net.Interfaces()
	values := map[string]string{}
	for _, link := range links {
		if key := "net/ipv6/conf/" + link.Name + "/accept_ra"; readSysctl(key) == "1" {
			values[key] = "2"
		}
	}
	return errors.Join(err, ensureSysctls(values))
}

func readSysctl(key string) string {
	value, _ := os.ReadFile(filepath.Join("/proc/sys", key))
	return strings.TrimSpace(string(value))
}

func ensureSysctls(values map[string]string) error {
	for key, value := range values {
		if readSysctl(key) == value {
			continue
		}
		if err := os.WriteFile(filepath.Join("/proc/sys", key), []byte(value), 0o644); err != nil {
			return fmt.Errorf("set the sysctl %s: %w", key, err)
		}
	}
	return nil
}

func ownRoutes() ([]netlink.Route, error) {
	return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: layout.RouteProtocol}, netlink.RT_FILTER_PROTOCOL)
}

// ensureRoutes adds a route for Service addresses. The kernel looks for a route before kube-proxy's rules rewrite the address, so a
// host without a default route could not otherwise reach a Service.
func ensureRoutes(want render.Network) error {
	link, err := netlink.LinkByName(want.Link)
	if err != nil {
		return fmt.Errorf("find the link %s: %w", want.Link, err)
	}
	const lowPriority = 4096 // any route of the operator's wins
	have, _ := ownRoutes()   // if they cannot be listed, replacing is still right
	for i, services := range want.ServiceCIDR {
		route := netlink.Route{
			Dst: IPNet(services), Src: want.Addresses[i].AsSlice(), LinkIndex: link.Attrs().Index,
			Scope: netlink.SCOPE_LINK, Protocol: layout.RouteProtocol, Priority: lowPriority,
		}
		if slices.ContainsFunc(have, func(r netlink.Route) bool {
			return r.LinkIndex == route.LinkIndex && r.Src.Equal(route.Src) && r.Dst.String() == route.Dst.String()
		}) {
			continue
		}
		if err := netlink.RouteReplace(&route); err != nil {
			return fmt.Errorf("route %s to %s: %w", services, want.Link, err)
		}
	}
	return nil
}

// IPNet converts a prefix to the type that netlink takes.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Remove deletes the node's links, routes and tables. It leaves the sysctls, because other programs may need them by now.
func Remove(podCIDR clusterinfo.Ranges) error {
	errs := []error{removeTables(ownTable, proxyTable, hostPortTable), netpol.Remove()}
	for _, name := range layout.Links() {
		if link, err := netlink.LinkByName(name); err == nil {
			errs = append(errs, netlink.LinkDel(link))
		}
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, route := range routes {
		to, _ := netip.ParsePrefix(route.Dst.String())
		// host-gw's routes are not marked, so recognize them by their destination.
		toPods := route.Gw != nil && slices.ContainsFunc(podCIDR, func(p netip.Prefix) bool { return p.Contains(to.Addr()) && to.Bits() >= p.Bits() })
		if route.Protocol == layout.RouteProtocol || toPods {
			route.Flags = 0 // the kernel reports "link down" here, but refuses that flag in a request
			errs = append(errs, netlink.RouteDel(&route))
		}
	}
	return errors.Join(append(errs, err)...)
}
