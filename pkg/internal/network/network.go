// Package network keeps the node's part of the host's network in place: sysctls, the route to Services
// and the node's nftables tables. It never changes a rule, route or link of another program.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/render"
)

// Keeper makes the host's network match a plan, as often as it is asked to.
type Keeper struct {
	Layout layout.Layout
	// RestartProxy makes kube-proxy write its rules again. By itself it looks at them once an hour.
	RestartProxy func(context.Context) error
	Logf         func(format string, args ...any)

	mu sync.Mutex
	// seen holds the tables that had rules at the last look.
	seen map[string]bool
	// looksWithoutProxy counts the looks since kube-proxy's table was lost.
	looksWithoutProxy int
}

// Ensure puts back whatever is missing. When nothing is, it starts no program and writes nothing.
func (k *Keeper) Ensure(ctx context.Context, want render.Network) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Join(ensureSysctls(want.Sysctls), ensureRoute(want), k.ensureRules(ctx, want))
}

func ensureSysctls(values map[string]string) error {
	for key, value := range values {
		path := filepath.Join("/proc/sys", key)
		if now, _ := os.ReadFile(path); strings.TrimSpace(string(now)) == value {
			continue
		}
		if err := os.WriteFile(path, []byte(value), 0o644); err != nil {
			return fmt.Errorf("set the sysctl %s: %w", key, err)
		}
	}
	return nil
}

func ownRoutes() ([]netlink.Route, error) {
	return netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: layout.RouteProtocol}, netlink.RT_FILTER_PROTOCOL)
}

// ensureRoute gives Service addresses a route. The kernel looks for one before kube-proxy's rules
// rewrite the address, so without a default route the host could not reach a Service.
func ensureRoute(want render.Network) error {
	link, err := netlink.LinkByName(want.Link)
	if err != nil {
		return fmt.Errorf("find the link %s: %w", want.Link, err)
	}
	const lowPriority = 4096 // any route of the operator's wins
	route := netlink.Route{
		Dst: ipNet(want.ServiceCIDR), Src: want.Address.AsSlice(), LinkIndex: link.Attrs().Index,
		Scope: netlink.SCOPE_LINK, Protocol: layout.RouteProtocol, Priority: lowPriority,
	}
	have, _ := ownRoutes() // if they cannot be listed, replacing is still right
	if slices.ContainsFunc(have, func(r netlink.Route) bool {
		return r.LinkIndex == route.LinkIndex && r.Src.Equal(route.Src) && r.Dst.String() == route.Dst.String()
	}) {
		return nil
	}
	if err := netlink.RouteReplace(&route); err != nil {
		return fmt.Errorf("route %s to %s: %w", want.ServiceCIDR, want.Link, err)
	}
	return nil
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Remove takes the node's link, routes and tables away. Sysctls stay, since others may need them by now.
func Remove() error {
	routes, err := ownRoutes()
	errs := []error{err, removeTables()}
	for _, route := range routes {
		route.Flags = 0 // the kernel reports "link down" here, and refuses to be told so
		errs = append(errs, netlink.RouteDel(&route))
	}
	if bridge, err := netlink.LinkByName(layout.Bridge); err == nil {
		errs = append(errs, netlink.LinkDel(bridge))
	}
	return errors.Join(errs...)
}
