package netpol

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/knftables"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Perimeter says what may enter the pod network from outside.
type Perimeter struct {
	// Pods and Services are the cluster's ranges.
	Pods, Services []netip.Prefix
	// Routed are the networks that may route to those ranges.
	Routed []netip.Prefix
	// Tunnel is set if pods' traffic travels between nodes in VXLAN. Otherwise the traffic arrives on Link without encapsulation.
	Tunnel bool
	Link   string
}

// tunnelPacket matches flannel's port and VNI, so that another VXLAN of the host is left alone.
const tunnelPacket = "udp dport 8472 @th,96,24 1"

// addPerimeter adds the rules that hold with and without policies.
func (p *program) addPerimeter(rules ruleset) {
	var nodes []span
	for _, address := range rules.nodes {
		nodes = append(nodes, span{address, address})
	}
	// After connection tracking and before NAT: a packet for a NodePort, a host port or a load balancer still has a node's address here.
	const chain = "arriving"
	p.hookAt(chain, knftables.PreroutingHook, knftables.ManglePriority)
	p.rule(chain, "ct state established,related accept")
	p.refuseBorrowedAddresses(chain, rules.members)
	p.rule(chain, `iifname { "lo", "`+strings.Join(layout.Links(), `", "`)+`" } accept`)
	for _, f := range families() {
		pods := spansOf(rules.perimeter.Pods)
		if !rules.perimeter.Tunnel {
			p.ruleFor(chain, f, "saddr", pods, "iifname", strconv.Quote(rules.perimeter.Link), "accept")
			p.ruleFor(chain, f, "saddr", nodes, "accept")
		}
		p.ruleFor(chain, f, "saddr", pods, "drop")
		p.ruleFor(chain, f, "saddr", spansOf(rules.perimeter.Routed), "accept")
		p.ruleFor(chain, f, "daddr", append(pods, spansOf(rules.perimeter.Services)...), "drop")
	}
	if rules.perimeter.Tunnel {
		p.closeTunnel(nodes)
	}
}

// closeTunnel lets VXLAN pass only from one node's address to another's.
func (p *program) closeTunnel(nodes []span) {
	check := p.chain("tunnel")
	p.rule(check, "iifname", quotedBridge, "drop")
	p.rule(check, "ct status dnat drop")
	p.hook("tunnel-in", knftables.InputHook)
	p.rule("tunnel-in", tunnelPacket, "jump", check)
	// Check forwarded packets too: they may leave with the node's own address, which the receiver would trust.
	p.hook("tunnel-through", knftables.ForwardHook)
	for _, f := range families() {
		if set := p.addresses(f, merge(slices.Clone(nodes))); set != "" {
			p.rule("tunnel-through", tunnelPacket, f.header, "daddr", set, "jump", check)
			p.rule(check, f.header, "saddr", set, f.header, "daddr", set, "accept")
		}
	}
	p.rule(check, "drop")
}

// refuseBorrowedAddresses covers a pod whose link is not tied yet. The ties already keep such a pod from using a neighbour's hardware
// address. This rule keeps it from using the neighbour's IP address with any other hardware address.
func (p *program) refuseBorrowedAddresses(chain string, members []member) {
	for _, f := range families() {
		var addresses []span
		var pairs []string
		for _, m := range members {
			if f.has(m.address) && m.hardware != nil {
				addresses, pairs = append(addresses, span{m.address, m.address}), append(pairs, m.address.StringExpanded()+" . "+m.hardware.String())
			}
		}
		if len(pairs) > 0 {
			p.ruleFor(chain, f, "saddr", addresses, "iifname", quotedBridge, f.header, "saddr . ether saddr !=", p.set(f.addressType+" . ether_addr", pairs), "drop")
		}
	}
}

// ruleFor adds a rule for packets whose source or destination is among the given addresses. It adds nothing if none of the addresses
// is in the family.
func (p *program) ruleFor(chain string, f family, field string, among []span, rest ...string) {
	if set := p.addresses(f, merge(slices.Clone(among))); set != "" {
		p.rule(chain, append([]string{f.header, field, set}, rest...)...)
	}
}
