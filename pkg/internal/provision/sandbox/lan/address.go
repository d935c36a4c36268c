package lan

import (
	"net"
	"net/netip"
)

const (
	// MaxHosts is how many host addresses the subnet has.
	MaxHosts = 244
	// MTU is the MTU of every link.
	MTU = 1500
)

// Subnet returns the network of every sandbox. They can all use the same network, since no route leads to it from outside.
func Subnet() netip.Prefix { return netip.PrefixFrom(address(0), 24) }

// GatewayAddress is the router and name server of a sandbox that is not isolated.
func GatewayAddress() netip.Addr { return address(1) }

// HostAddress is the address of the nth host, counted from 1.
func HostAddress(n int) netip.Addr { return address(byte(10 + n)) }

// HardwareAddress follows from the IP address, so that neighbours' caches stay true across a restart.
func HardwareAddress(addr netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x00}, addr.AsSlice()...)
}

func address(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 99, 0, last}) }
