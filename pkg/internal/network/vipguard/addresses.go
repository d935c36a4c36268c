// Package vipguard removes the floating addresses that kube-vip has left behind on a host. It never adds an address. It removes an
// address only if the address has the form that kube-vip gives it and is covered by a claim that the node recorded.
package vipguard

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// address is one of the host's addresses.
type address struct {
	addr netip.Addr
	link string
	// marked is set if the address has kube-vip's form: a single-address prefix that is permanent and never used as a source address.
	marked bool
}

func hostAddresses() ([]address, error) {
	return facts.Listing("addresses", func() ([]address, error) {
		links, linksErr := netlink.LinkList()
		found, foundErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
		if err := errors.Join(linksErr, foundErr); err != nil {
			return nil, err
		}
		names := map[int]string{}
		for _, link := range links {
			names[link.Attrs().Index] = link.Attrs().Name
		}
		var all []address
		for _, a := range found {
			const marks = unix.IFA_F_PERMANENT | unix.IFA_F_DEPRECATED
			addr, _ := netip.AddrFromSlice(a.IP)
			ones, bits := a.Mask.Size()
			all = append(all, address{addr.Unmap(), names[a.LinkIndex], ones == bits && a.Flags&marks == marks})
		}
		return all, nil
	})
}

func (a address) remove() error {
	link, err := netlink.LinkByName(a.link)
	if err == nil {
		// Pass the mask, so that the same address with a wider prefix stays.
		err = netlink.AddrDel(link, &netlink.Addr{IPNet: &net.IPNet{IP: a.addr.AsSlice(), Mask: net.CIDRMask(a.addr.BitLen(), a.addr.BitLen())}})
	}
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) { // kube-vip may have removed it already
		return fmt.Errorf("take %s off %s: %w; remove it with `ip address delete`", a.addr, a.link, err)
	}
	return nil
}

// HostsOwn lists the addresses that are meant to float, but that the host has for a reason other than kube-vip.
func HostsOwn(virtual string, pool []string) ([]netip.Addr, error) {
	all, err := hostAddresses()
	var own []netip.Addr
	for _, a := range all {
		if !a.marked && clusterinfo.Floats(a.addr, virtual, pool) {
			own = append(own, a.addr)
		}
	}
	return own, err
}
