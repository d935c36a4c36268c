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

// maxMTU is the most that a veth takes. The loopback link has more.
const maxMTU = 65535

// Network is the host's addresses and routes, without the node's own.
type Network struct {
	Addresses []Address
	Routes    []Route // the preferred first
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

// Listing asks the kernel again if it was interrupted, as it is when a link comes or goes with a pod.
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
		// A privacy address is gone within a day, and one that is still being tested cannot be bound.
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

// Choose picks the node's address: the one it had while the host still has it, else the one that the
// default route uses, else the first that is not a container bridge's.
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
		// The loopback link is listed first, and an address on it is most often one that hosts share.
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
