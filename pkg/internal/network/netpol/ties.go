package netpol

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"sigs.k8s.io/knftables"
)

// ties are the rules that limit each pod's link to the pod's own addresses. They are in the bridge family, because the IP hooks do not
// see which link a bridged frame came from, and do not see VLAN-tagged frames at all.
//
// A link that is not listed is allowed, so a table that a rollback leaves behind does not cut off later pods.
type ties []podLink

// otherFrame matches the frame types that pods do not need. It reads the type from the frame itself, because the kernel's protocol
// metadata looks past a VLAN tag.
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
	// Match an advertisement's target by its offset, because nft has a name for that field only from version 1.0.9.
	claimsAnother := []string{"icmpv6 type nd-neighbor-advert"}
	for _, address := range own {
		claimsAnother = append(claimsAnother, fmt.Sprintf("@th,64,128 != 0x%x", address.AsSlice()))
	}
	p.rule(chain, append(claimsAnother, "drop")...)
	// Allow the unspecified address too: a pod has no source address during duplicate address detection.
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
