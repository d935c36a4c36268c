package layout

import (
	"net/netip"
	"strconv"
)

// Local is the address of a port on the node's loopback link.
func Local(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// URL is the HTTPS address of a port of a node.
func URL(addr netip.Addr, port int) string {
	return "https://" + netip.AddrPortFrom(addr, uint16(port)).String()
}
