// Package lan is a sandbox's network: its addresses, and a bridge with a cable to each host. It touches the
// network namespaces of the switch and of the hosts, never the machine's.
package lan

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/process"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/namespace"
)

const (
	bridgeName = "switch"
	hostLink   = "eth0"
)

// Switch is an open connection to a sandbox's bridge.
type Switch struct {
	network
	bridge netlink.Link
}

// network is a network namespace and a netlink socket in it.
type network struct {
	file  *os.File
	links *netlink.Handle
}

func openNetwork(holder process.ID) (network, error) {
	file, err := namespace.Open(holder, "net")
	if err != nil {
		return network{}, err
	}
	links, err := netlink.NewHandleAt(netns.NsHandle(file.Fd()), unix.NETLINK_ROUTE)
	if err != nil {
		file.Close()
		return network{}, fmt.Errorf("open netlink in the namespace of process %d: %w", holder.PID, err)
	}
	return network{file: file, links: links}, nil
}

// Close releases the namespace and changes nothing in it.
func (n network) Close() error {
	n.links.Close()
	return n.file.Close()
}

// remove deletes a link that may be absent, or vanishing with the namespace of its other end.
func (n network) remove(name string) error {
	link, err := n.links.LinkByName(name)
	if err == nil {
		err = n.links.LinkDel(link)
	}
	if err != nil && !absent(err) {
		return fmt.Errorf("remove link %s: %w", name, err)
	}
	return nil
}

func absent(err error) bool {
	return errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.ENODEV)
}

// Open connects to the switch in holder's network namespace, and makes the bridge if it is not there yet.
func Open(holder process.ID) (*Switch, error) {
	n, err := openNetwork(holder)
	if err != nil {
		return nil, fmt.Errorf("open the switch: %w", err)
	}
	bridge, err := n.links.LinkByName(bridgeName)
	if absent(err) {
		bridge = &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName)}
		err = n.links.LinkAdd(bridge)
	}
	if err == nil {
		err = n.links.LinkSetUp(bridge)
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("set up the switch: %w; the kernel needs the bridge module", err)
	}
	return &Switch{network: n, bridge: bridge}, nil
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, MTU
	return attrs
}

// Plugged reports whether Plug has finished for this port.
func (s *Switch) Plugged(port string) bool {
	link, err := s.links.LinkByName(port)
	return err == nil && link.Attrs().Flags&net.FlagUp != 0
}

// Plug runs a new cable from a port to eth0 of the host whose init is given, and configures that end. The
// gateway may be the zero address. The port passes no traffic before Connect.
func (s *Switch) Plug(port string, hostInit process.ID, address, gateway netip.Addr) error {
	host, err := openNetwork(hostInit)
	if err != nil {
		return err
	}
	defer host.Close()
	// The kernel clears up after a dead host or switch in its own time.
	if err := errors.Join(s.remove(port), host.remove(hostLink)); err != nil {
		return err
	}
	cable := netlink.NewVeth(linkAttrs(port))
	cable.PeerName, cable.PeerHardwareAddr = hostLink, HardwareAddress(address)
	cable.PeerNamespace = netlink.NsFd(host.file.Fd())
	if err := s.links.LinkAdd(cable); err != nil {
		return fmt.Errorf("add a veth pair: %w; the kernel needs the veth module", err)
	}
	if err := host.configure(address, gateway); err != nil {
		return fmt.Errorf("configure %s: %w", hostLink, err)
	}
	return s.links.LinkSetUp(cable)
}

func (n network) configure(address, gateway netip.Addr) error {
	loopback, err := n.links.LinkByName("lo")
	if err != nil {
		return err
	}
	link, err := n.links.LinkByName(hostLink)
	if err != nil {
		return err
	}
	prefix := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(Subnet().Bits(), 32)}
	err = errors.Join(n.links.LinkSetUp(loopback), n.links.AddrAdd(link, &netlink.Addr{IPNet: prefix}), n.links.LinkSetUp(link))
	if err != nil || !gateway.IsValid() {
		return err
	}
	return n.links.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice()})
}

// Connect sets whether a port passes traffic. Either way the far end keeps its carrier.
func (s *Switch) Connect(port string, connected bool) error {
	master := 0
	if connected {
		master = s.bridge.Attrs().Index
	}
	link, err := s.links.LinkByName(port)
	if err == nil {
		err = s.links.LinkSetMasterByIndex(link, master)
	}
	if err != nil {
		return fmt.Errorf("set switch port %s: %w", port, err)
	}
	return nil
}
