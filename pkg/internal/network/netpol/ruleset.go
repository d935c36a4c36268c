package netpol

import (
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// ruleset is the traffic that one node allows. It holds only addresses and numbers, so no name that a user has chosen can reach nft.
type ruleset struct {
	mode mode
	// subnets are closed, except for the addresses in members.
	subnets []netip.Prefix
	members []member
	// grants are what each direction of each policy allows. Members share them.
	grants [][]allowance

	perimeter Perimeter
	// nodes are the addresses of the cluster's nodes.
	nodes []netip.Addr
}

func (ruleset) table() table { return policyTable() }

type mode int

const (
	// open filters nothing inside the perimeter.
	open mode = iota
	// guarding filters only forwarded traffic. Pods can still reach the node's own services.
	guarding
	enforcing
)

type direction int

const (
	ingress direction = iota
	egress
)

// member is one address of a pod on this node.
type member struct {
	address netip.Addr
	// hardware is nil if the runtime has no record of the pod.
	hardware net.HardwareAddr
	// grants lists, by direction, indexes into ruleset.grants. A direction without grants is not isolated.
	grants [2][]int
}

// allowance is one rule of a policy. A connection must match its peers, and its ports or endpoints.
type allowance struct {
	anyPeer bool
	peers   []span

	anyPort bool
	ports   []portRange
	// endpoints are named ports, looked up on each pod that could be the destination.
	endpoints []endpoint
}

type portRange struct {
	protocol    protocol
	first, last int32
}

type endpoint struct {
	address  netip.Addr
	protocol protocol
	port     int32
}

// protocol is an IP protocol number, which nft reads without /etc/protocols.
type protocol uint8

func protocolOf(name corev1.Protocol) (number protocol, known bool) {
	switch name {
	case corev1.ProtocolTCP, "":
		return unix.IPPROTO_TCP, true
	case corev1.ProtocolUDP:
		return unix.IPPROTO_UDP, true
	case corev1.ProtocolSCTP:
		return unix.IPPROTO_SCTP, true
	}
	return 0, false
}
