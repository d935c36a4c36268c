package netpol

import (
	"fmt"
	"math"
	"net/netip"
	"strings"

	"sigs.k8s.io/knftables"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// stampChain is not attached to a hook. Its only rule has a comment that identifies the write that made the table.
const stampChain = "stamp"

// IPv6 cannot find a neighbour without these messages, and a bridge with multicast snooping needs the listener reports.
const neighbourDiscovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, " +
	"mld-listener-query, mld-listener-report, mld-listener-done, mld2-listener-report }"

// program is the content of one table, as nftables objects.
type program struct {
	stamp string
	// fixed chains have the same names in every program. All other names end in the stamp.
	fixed, chains []*knftables.Chain
	sets          []*knftables.Set
	maps          []*knftables.Map
	elements      []*knftables.Element
	rules         []*knftables.Rule

	// setWith finds a set by its elements, since many policies name the same peers.
	setWith map[string]string
}

// family is how nft spells one address family.
type family struct {
	header, addressType string
	bits                int
}

func families() []family { return []family{{"ip", "ipv4_addr", 32}, {"ip6", "ipv6_addr", 128}} }

func (f family) has(address netip.Addr) bool { return address.BitLen() == f.bits }

// side is how nft spells one direction.
type side struct {
	direction
	name, own, peer, link string
}

func stamped(stamp string) *program {
	p := &program{stamp: stamp, setWith: map[string]string{}}
	p.fixed = append(p.fixed, &knftables.Chain{Name: stampChain})
	p.rules = append(p.rules, &knftables.Rule{Chain: stampChain, Rule: "return", Comment: &stamp})
	return p
}

// program translates the ruleset to nftables objects. Each direction has its own chain on the forward hook, so "accept" settles one
// direction and the other direction is still checked. A map leads from a pod's address to "accept", or to a chain that tries the
// grants of the pod's policies and then drops. Packets that the node itself sends pass through neither chain.
func (rules ruleset) program(stamp string) *program {
	p := stamped(stamp)
	p.addPerimeter(rules)
	if rules.mode == open {
		return p
	}
	from, to := side{egress, "egress", "saddr", "daddr", "iifname"}, side{ingress, "ingress", "daddr", "saddr", "oifname"}
	for _, s := range []side{from, to} {
		p.hook(s.name, knftables.ForwardHook)
		p.rule(s.name, "ct state established,related accept")
		p.rule(s.name, neighbourDiscovery, "accept")
		for _, f := range families() {
			p.dispatch(rules, s, f)
			for _, subnet := range rules.subnets {
				if f.has(subnet.Addr()) {
					p.rule(s.name, f.header, s.own, spell(spanOf(subnet)), "drop")
				}
			}
		}
		// Drop all other traffic on the bridge. Link-local, multicast and made-up addresses would otherwise bypass every policy.
		p.rule(s.name, s.link, quotedBridge, "drop")
	}
	if rules.mode == enforcing {
		// Match on the link: the node also talks to itself from the bridge's address, but not through the bridge.
		p.hook("to-node", knftables.InputHook)
		p.rule("to-node", "iifname !=", quotedBridge, "accept")
		p.rule("to-node", "ct state established,related accept")
		p.rule("to-node", neighbourDiscovery, "accept")
		for _, f := range families() {
			p.rule("to-node", f.header, "saddr vmap", "@"+p.name(from.name, f.header))
		}
		p.rule("to-node", "drop")
	}
	return p
}

const quotedBridge = `"` + layout.Bridge + `"`

func (p *program) name(parts ...any) string {
	var name strings.Builder
	for _, part := range parts {
		fmt.Fprint(&name, part, "-")
	}
	return name.String() + p.stamp
}

func (p *program) hook(name string, hook knftables.BaseChainHook) {
	// Run after the filter priority, where kube-proxy rejects connections to a Service without endpoints. Such a connection then fails
	// at once instead of hanging.
	p.hookAt(name, hook, knftables.FilterPriority+"+10")
}

func (p *program) hookAt(name string, hook knftables.BaseChainHook, priority knftables.BaseChainPriority) {
	p.fixed = append(p.fixed, &knftables.Chain{Name: name, Type: new(knftables.FilterType), Hook: &hook, Priority: &priority})
}

func (p *program) chain(parts ...any) string {
	name := p.name(parts...)
	p.chains = append(p.chains, &knftables.Chain{Name: name})
	return name
}

func (p *program) rule(chain string, words ...string) {
	p.rules = append(p.rules, &knftables.Rule{Chain: chain, Rule: strings.TrimSpace(strings.Join(words, " "))})
}

// dispatch adds all that one direction needs for the members of one family.
func (p *program) dispatch(rules ruleset, s side, f family) {
	verdicts := p.name(s.name, f.header)
	p.maps = append(p.maps, &knftables.Map{Name: verdicts, Type: f.addressType + " : verdict"})
	p.rule(s.name, f.header, s.own, "vmap", "@"+verdicts)

	grantChains := map[int]string{}
	for i, m := range rules.members {
		if !f.has(m.address) {
			continue
		}
		verdict := "accept"
		if grants := m.grants[s.direction]; len(grants) > 0 {
			chain := p.chain("pod", i, s.name)
			// A policy cannot block a pod from itself, and the pod's Service may lead back to the pod.
			p.rule(chain, "ct status dnat", f.header, s.peer, m.address.StringExpanded(), "accept")
			for _, g := range grants {
				if grantChains[g] == "" {
					grantChains[g] = p.chain("grant", g, f.header)
					for _, a := range rules.grants[g] {
						p.allow(grantChains[g], a, s, f)
					}
				}
				p.rule(chain, "jump", grantChains[g])
			}
			p.rule(chain, "drop")
			verdict = "jump " + chain
		}
		p.elements = append(p.elements, &knftables.Element{Map: verdicts, Key: []string{m.address.StringExpanded()}, Value: []string{verdict}})
	}
}

func (p *program) allow(chain string, a allowance, s side, f family) {
	var peers string
	if !a.anyPeer {
		set := p.addresses(f, a.peers)
		if set == "" {
			return
		}
		peers = f.header + " " + s.peer + " " + set
	}
	if a.anyPort {
		p.rule(chain, peers, "accept")
	}
	// Add one rule per range, so that ranges may overlap.
	for _, r := range a.ports {
		match := fmt.Sprintf("meta l4proto %d", r.protocol)
		switch {
		case r.first == r.last:
			match += fmt.Sprintf(" th dport %d", r.first)
		case r.first > 0 || r.last < math.MaxUint16:
			match += fmt.Sprintf(" th dport %d-%d", r.first, r.last)
		}
		p.rule(chain, peers, match, "accept")
	}
	var endpoints []string
	for _, e := range a.endpoints {
		if f.has(e.address) {
			endpoints = append(endpoints, fmt.Sprintf("%s . %d . %d", e.address.StringExpanded(), e.protocol, e.port))
		}
	}
	if len(endpoints) > 0 {
		p.rule(chain, peers, f.header, "daddr . meta l4proto . th dport", p.set(f.addressType+" . inet_proto . inet_service", endpoints), "accept")
	}
}

// addresses returns a reference to a set of the spans that are in the family, or "" if there are none. The spans must not overlap.
func (p *program) addresses(f family, spans []span) string {
	var elements []string
	for _, s := range spans {
		if f.has(s.first) {
			elements = append(elements, spell(s))
		}
	}
	if len(elements) == 0 {
		return ""
	}
	return p.set(f.addressType, elements, knftables.IntervalFlag)
}

// set returns a reference to a set of these elements.
func (p *program) set(elementType string, elements []string, flags ...knftables.SetFlag) string {
	// Add all elements in one command, because older versions of nft sort an interval set again after each command.
	all := strings.Join(elements, ", ")
	if p.setWith[all] == "" {
		name := p.name("set", len(p.sets))
		p.setWith[all] = name
		p.sets = append(p.sets, &knftables.Set{Name: name, Type: elementType, Flags: flags})
		p.elements = append(p.elements, &knftables.Element{Set: name, Key: []string{all}})
	}
	return "@" + p.setWith[all]
}

// spell formats a span for nft. It writes IPv6 addresses in full, so that nft's scanner never sees a dotted form.
func spell(s span) string {
	if s.first == s.last {
		return s.first.StringExpanded()
	}
	return s.first.StringExpanded() + "-" + s.last.StringExpanded()
}

func (p *program) addTo(tx *knftables.Transaction) {
	addAll(tx, p.fixed)
	addAll(tx, p.chains)
	addAll(tx, p.sets)
	addAll(tx, p.maps)
	addAll(tx, p.elements)
	addAll(tx, p.rules)
}

func addAll[T knftables.Object](tx *knftables.Transaction, objects []T) {
	for _, object := range objects {
		tx.Add(object)
	}
}

// takeFrom deletes the program's objects, except its fixed chains, which it leaves empty.
func (p *program) takeFrom(tx *knftables.Transaction) {
	tx.Flush(&knftables.Table{})
	for _, m := range p.maps {
		// Flush the map first: older kernels count a deleted map's jumps as references until the transaction ends.
		tx.Flush(m)
		tx.Delete(m)
	}
	for _, set := range p.sets {
		tx.Delete(set)
	}
	for _, chain := range p.chains {
		tx.Delete(chain)
	}
}
