package facts

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// maxMTU is the largest MTU that a veth accepts. The loopback link's MTU is larger.
const maxMTU = 65535

// Network holds the host's addresses and routes, without those that Keelson or Cilium created for pods.
type Network struct {
	Addresses []Address
	Routes    []Route // preferred routes first
}

// Address is an address on a link that is up.
type Address struct {
	Prefix netip.Prefix
	Link   string
	MTU    int
}

// Route is an entry of the main routing table.
type Route struct {
	To   netip.Prefix
	Link string
	Via  netip.Addr // invalid for a network that is directly attached
}

// ReadNetwork reads the host's addresses and routes.
func ReadNetwork() (Network, error) {
	return Listing("addresses and routes", readNetwork)
}

// Listing calls list, and retries if the kernel's netlink dump was interrupted. That happens when a pod's link appears or disappears.
func Listing[T any](what string, list func() (T, error)) (none T, err error) {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		found, err := list()
		if err == nil {
			return found, nil
		} else if !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == attempts {
			return none, fmt.Errorf("read the host's %s: %w", what, err)
		}
	}
}

func readNetwork() (network Network, err error) {
	links, err1 := netlink.LinkList()
	addresses, err2 := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, err3 := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err := errors.Join(err1, err2, err3); err != nil {
		return network, err
	}
	names, mtus := map[int]string{}, map[int]int{}
	for _, link := range links {
		if attrs := link.Attrs(); attrs.Flags&net.FlagUp != 0 && !slices.Contains(append(layout.Links(), layout.CiliumLinks()...), attrs.Name) {
			names[attrs.Index], mtus[attrs.Index] = attrs.Name, min(attrs.MTU, maxMTU)
		}
	}
	for _, address := range addresses {
		prefix := toPrefix(address.IPNet)
		// Skip IPv6 privacy addresses, which are gone within a day, and tentative addresses, which cannot be bound yet.
		passing := prefix.Addr().Is6() && address.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_TENTATIVE) != 0
		if names[address.LinkIndex] != "" && prefix.Addr().IsGlobalUnicast() && !passing {
			network.Addresses = append(network.Addresses, Address{prefix, names[address.LinkIndex], mtus[address.LinkIndex]})
		}
	}
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
	for _, route := range routes {
		if len(route.MultiPath) > 0 {
			route.LinkIndex, route.Gw = route.MultiPath[0].LinkIndex, route.MultiPath[0].Gw
		}
		if names[route.LinkIndex] != "" && route.Protocol != layout.RouteProtocol && route.Dst != nil {
			via, _ := netip.AddrFromSlice(route.Gw)
			network.Routes = append(network.Routes, Route{toPrefix(route.Dst), names[route.LinkIndex], via.Unmap()})
		}
	}
	return network, nil
}

func toPrefix(network *net.IPNet) netip.Prefix {
	addr, _ := netip.AddrFromSlice(network.IP)
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}

// Only returns the network with just the addresses that keep accepts.
func (n Network) Only(keep func(Address) bool) Network {
	n.Addresses = slices.DeleteFunc(slices.Clone(n.Addresses), func(a Address) bool { return !keep(a) })
	return n
}

// Lookup finds one of the host's addresses.
func (n Network) Lookup(addr netip.Addr) (Address, bool) {
	i := slices.IndexFunc(n.Addresses, func(a Address) bool { return a.Prefix.Addr() == addr })
	if i < 0 {
		return Address{}, false
	}
	return n.Addresses[i], true
}

// Choose picks the node's address. It prefers the previous address if the host still has it, then the address that the default route
// uses, and then the first address that is not on a container bridge.
func (n Network) Choose(previous netip.Addr) (Address, bool) {
	if address, ok := n.Lookup(previous); ok {
		return address, true
	}
	var preferences []func(Address) bool
	for _, route := range n.Routes {
		if route.To.Bits() == 0 {
			preferences = append(preferences,
				func(a Address) bool { return a.Link == route.Link && a.Prefix.Contains(route.Via) },
				func(a Address) bool { return a.Link == route.Link && route.To.Contains(a.Prefix.Addr()) })
		}
	}
	preferences = append(preferences,
		// Prefer any other link to loopback, which is listed first: an address on loopback is usually shared between hosts.
		func(a Address) bool { return !isVirtual(a.Link) && a.Link != "lo" },
		func(a Address) bool { return !isVirtual(a.Link) })
	for _, preferred := range preferences {
		if i := slices.IndexFunc(n.Addresses, preferred); i >= 0 {
			return n.Addresses[i], true
		}
	}
	return Address{}, false
}

func isVirtual(link string) bool {
	return slices.ContainsFunc([]string{"docker", "br-", "virbr", "podman", "cni", "flannel", "lxcbr", "lxdbr", "cilium"},
		func(prefix string) bool { return strings.HasPrefix(link, prefix) })
}
