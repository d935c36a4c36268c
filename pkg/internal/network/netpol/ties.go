package netpol

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"sigs.k8s.io/knftables"
)

// ties are the rules that hold each pod's link to its own addresses. They work on the bridge, since its frames reach the IP hooks
// without the link that they came by, and tagged frames do not reach those at all.
//
// A link that is not listed is let through. So a table that a rollback leaves behind cuts off no later pod.
type ties []podLink

// otherFrame matches what pods have no use for. It reads the frame itself, since the kernel's note of the protocol looks past a VLAN tag.
const otherFrame = "ether type != { ip, ip6, arp }"

func (ties) table() table { return tiesTable() }

func (t ties) program(stamp string) *program {
	p := stamped(stamp)
	if len(t) == 0 {
		return p
	}
	checks := p.name("checks")
	p.maps = append(p.maps, &knftables.Map{Name: checks, Type: "ifname : verdict"})
	var names, hardware []string
	for i, link := range t {
		names, hardware = append(names, strconv.Quote(link.name)), append(hardware, link.hardware.String())
		p.elements = append(p.elements, &knftables.Element{Map: checks, Key: []string{names[i]}, Value: []string{"goto " + p.tie(i, link)}})
	}
	links := p.set("ifname", names)

	// Before br_netfilter, which hands frames to the IP hooks.
	p.hookAt("from-pod", knftables.PreroutingHook, knftables.FilterPriority)
	p.rule("from-pod", otherFrame, "iifname", links, "drop")
	p.rule("from-pod", "icmpv6 type { nd-router-advert, nd-redirect } iifname", links, "drop")
	p.rule("from-pod", "iifname vmap", "@"+checks)
	p.rule("from-pod", "ether saddr", p.set("ether_addr", hardware), "drop")
	p.hookAt("to-pod", knftables.ForwardHook, knftables.FilterPriority)
	p.rule("to-pod", otherFrame, "oifname", links, "drop")
	return p
}

// tie adds the chain that checks what one pod sends.
func (p *program) tie(i int, link podLink) (chain string) {
	chain = p.chain("link", i)
	p.rule(chain, "ether saddr !=", link.hardware.String(), "drop")
	own := []netip.Addr{linkLocal(link.hardware)}
	for _, address := range link.addresses {
		if address.Is6() {
			own = append(own, address)
			continue
		}
		p.rule(chain, "ip saddr", address.String(), "accept")
		p.rule(chain, "arp saddr ip", address.String(), "accept")
	}
	// An advertisement's target is given by its offset, since nft has a name for it only from version 1.0.9.
	claimsAnother := []string{"icmpv6 type nd-neighbor-advert"}
	for _, address := range own {
		claimsAnother = append(claimsAnother, fmt.Sprintf("@th,64,128 != 0x%x", address.AsSlice()))
	}
	p.rule(chain, append(claimsAnother, "drop")...)
	// A pod has no source address yet while it checks that its own is free.
	for _, address := range append(own, netip.IPv6Unspecified()) {
		p.rule(chain, "ip6 saddr", address.StringExpanded(), "accept")
	}
	p.rule(chain, "drop")
	return chain
}

// linkLocal is the IPv6 address that Linux derives from a hardware address.
func linkLocal(mac net.HardwareAddr) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}
