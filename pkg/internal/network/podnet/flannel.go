package podnet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/hostgw"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/vishvananda/netlink"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/network/hostnet"
)

const routeCheckInterval = 5 * time.Second

func runFlannel(ctx context.Context, o options, nodes *leases) error {
	link, err := net.InterfaceByName(o.link)
	if err != nil {
		return fmt.Errorf("find the link %s: %w", o.link, err)
	}
	outside := &backend.ExternalInterface{Iface: link, IfaceName: link.Name}
	for _, addr := range o.addresses {
		if addr.Is4() {
			outside.IfaceAddr, outside.ExtAddr = addr.AsSlice(), addr.AsSlice()
		} else {
			outside.IfaceV6Addr, outside.ExtV6Addr = addr.AsSlice(), addr.AsSlice()
		}
	}
	const vxlanHeaders = 50 // flannel subtracts this for both address families
	config := &subnet.Config{BackendType: o.backend, Backend: fmt.Appendf(nil, `{"MTU":%d}`, o.mtu+vxlanHeaders)}
	for _, pods := range o.podCIDR {
		if pods.Addr().Is4() {
			config.EnableIPv4, config.Network = true, ip.FromIPNet(hostnet.IPNet(pods))
		} else {
			config.EnableIPv6, config.IPv6Network = true, ip.FromIP6Net(hostnet.IPNet(pods))
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel(nil)
	construct := vxlan.New
	if o.backend == clusterinfo.HostGW {
		construct = hostgw.New
	}
	nodes.config, nodes.fail = config, cancel
	chosen, err := construct(nodes, outside)
	if err != nil {
		return err
	}
	routed, err := chosen.RegisterNetwork(ctx, &background, config)
	if err != nil {
		return err
	}
	routed.Run(ctx)
	return context.Cause(ctx)
}

// leases tells flannel's backends about the other nodes. With flannel's own manager, each node publishes its tunnel's hardware address
// in an annotation. Here that address is derived from the node's name, so nothing is written, and no node needs the right to change
// Nodes.
type leases struct {
	// leases does not implement the methods that only flannel's main function calls.
	subnet.Manager

	config *subnet.Config
	nodes  *nodes
	own    peer
	// admit passes the list of nodes to this node's packet filter whenever the list changes.
	admit  func(map[string]peer)
	report func(error)
	fail   func(error)
}

func tunnelAddress(node string) string {
	sum := sha256.Sum256([]byte(node))
	return net.HardwareAddr(append([]byte{0x02}, sum[:5]...)).String() // unicast, locally administered
}

func (l *leases) leaseOf(p peer) lease.Lease {
	result := lease.Lease{Attrs: lease.LeaseAttrs{BackendType: l.config.BackendType}}
	tunnel := fmt.Appendf(nil, `{"VNI":1,"VtepMAC":%q}`, tunnelAddress(p.name))
	for i, pods := range p.subnets {
		if addr := p.addresses[i]; addr.Is4() {
			result.EnableIPv4, result.Subnet = true, ip.FromIPNet(hostnet.IPNet(pods))
			result.Attrs.PublicIP, result.Attrs.BackendData = ip.FromIP(addr.AsSlice()), tunnel
		} else {
			result.EnableIPv6, result.IPv6Subnet = true, ip.FromIP6Net(hostnet.IPNet(pods))
			result.Attrs.PublicIPv6, result.Attrs.BackendV6Data = ip.FromIP6(addr.AsSlice()), tunnel
		}
	}
	return result
}

func (l *leases) GetNetworkConfig(context.Context) (*subnet.Config, error) { return l.config, nil }

func (l *leases) GetStoredMacAddresses(context.Context) (v4, v6 string) {
	return tunnelAddress(l.own.name), tunnelAddress(l.own.name)
}

func (l *leases) AcquireLease(context.Context, *lease.LeaseAttrs) (*lease.Lease, error) {
	return new(l.leaseOf(l.own)), nil
}

// WatchLeases sends changes of the nodes to the backend. It also resends a node whose route is missing, as after a link has been down.
func (l *leases) WatchLeases(ctx context.Context, backend chan []lease.LeaseWatchResult) error {
	defer close(backend)
	var told, admitted map[string]peer
	check := time.NewTimer(0)
	defer check.Stop()
	for suspects := []string{}; ; {
		var unrouted []string
		select {
		case <-ctx.Done():
			return nil
		case <-l.nodes.changed:
		case <-check.C:
			check.Reset(routeCheckInterval)
			unrouted = withoutRoute(told)
			// Report only routes that were also missing at the last check, because the backend adds routes asynchronously.
			if suspects = slices.DeleteFunc(suspects, func(name string) bool { return !slices.Contains(unrouted, name) }); len(suspects) > 0 {
				l.report(fmt.Errorf("there is no route to the pods of %s; see `keelson logs %s`. host-gw needs all nodes on one link", strings.Join(suspects, ", "), component.PodNetwork))
			} else {
				l.report(nil)
			}
			suspects = slices.Clone(unrouted)
		}
		peers := l.nodes.peers()
		if own, ok := peers[l.own.name]; ok && !slices.Equal(own.subnets, l.own.subnets) {
			l.fail(errors.New("the Node has another pod subnet now; starting again"))
		}
		if !reflect.DeepEqual(peers, admitted) {
			admitted = maps.Clone(peers)
			l.admit(admitted)
		}
		delete(peers, l.own.name)
		if events := l.changes(told, peers, unrouted); len(events) > 0 {
			backend <- []lease.LeaseWatchResult{{Events: events}}
		}
		told = peers
	}
}

// changes returns the events for the backend. Removals come first, because a new node may have the subnet of a removed node.
func (l *leases) changes(before, now map[string]peer, again []string) []lease.Event {
	var events []lease.Event
	for name, p := range before {
		if !reflect.DeepEqual(p, now[name]) {
			events = append(events, lease.Event{Type: lease.EventRemoved, Lease: l.leaseOf(p)})
		}
	}
	for name, p := range now {
		if !reflect.DeepEqual(p, before[name]) || slices.Contains(again, name) {
			events = append(events, lease.Event{Type: lease.EventAdded, Lease: l.leaseOf(p)})
		}
	}
	return events
}

func withoutRoute(peers map[string]peer) (names []string) {
	if len(peers) == 0 {
		return nil
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil // interrupted by a change; the next check retries
	}
	routed := map[string]bool{}
	for _, route := range routes {
		routed[route.Dst.String()] = true
	}
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		if slices.ContainsFunc(peers[name].subnets, func(p netip.Prefix) bool { return !routed[p.String()] }) {
			names = append(names, name)
		}
	}
	return names
}
