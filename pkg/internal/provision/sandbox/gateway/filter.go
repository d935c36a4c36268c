package gateway

import (
	"bytes"
	"net"
	"net/netip"
	"os"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/lan"
)

const dnsPort = 53

// filteredTap wraps a tap as the net.Conn that the stack needs. It drops the frames that the stack must not see.
type filteredTap struct {
	*os.File
}

func (t filteredTap) LocalAddr() net.Addr  { return &net.UnixAddr{Name: t.Name()} }
func (t filteredTap) RemoteAddr() net.Addr { return t.LocalAddr() }

func (t filteredTap) Read(frame []byte) (int, error) {
	for {
		if n, err := t.File.Read(frame); err != nil || admit(frame[:n]) {
			return n, err
		}
	}
}

// admit decides which frames reach the stack. Left to itself the stack dials whatever address a packet names,
// though 0.0.0.0 is the machine's loopback; answers a ping to any address; and sends back into the switch a
// frame that was flooded for another host.
func admit(frame []byte) bool {
	if len(frame) < header.EthernetMinimumSize {
		return false
	}
	ethernet := header.Ethernet(frame)
	toUs := bytes.Equal([]byte(ethernet.DestinationAddress()), lan.HardwareAddress(lan.GatewayAddress()))
	if ethernet.Type() == header.ARPProtocolNumber {
		return toUs || ethernet.DestinationAddress() == header.EthernetBroadcastAddress
	}
	packet := header.IPv4(frame[header.EthernetMinimumSize:])
	if !toUs || ethernet.Type() != header.IPv4ProtocolNumber || !packet.IsValid(len(packet)) {
		return false
	}
	destination := netip.AddrFrom4(packet.DestinationAddress().As4())
	if destination == lan.GatewayAddress() {
		return admitLocal(packet)
	}
	protocol := packet.TransportProtocol()
	return outside(destination) && (protocol == header.TCPProtocolNumber || protocol == header.UDPProtocolNumber)
}

// outside excludes loopback, link-local (where clouds serve credentials), multicast and broadcast addresses.
func outside(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && addr.As4()[0] != 0 && !lan.Subnet().Contains(addr)
}

// admitLocal passes what the gateway itself serves. Anything else for its address would be dialled on the
// machine's network, where that address may be somebody else's.
func admitLocal(packet header.IPv4) bool {
	if packet.More() || packet.FragmentOffset() != 0 {
		return false
	}
	payload := packet.Payload()
	switch packet.TransportProtocol() {
	case header.ICMPv4ProtocolNumber:
		return true
	case header.UDPProtocolNumber:
		return len(payload) >= header.UDPMinimumSize && header.UDP(payload).DestinationPort() == dnsPort
	case header.TCPProtocolNumber:
		// A segment with ACK opens no connection. The API server's answers are such segments.
		segment := header.TCP(payload)
		return len(payload) >= header.TCPMinimumSize &&
			(segment.DestinationPort() == dnsPort || segment.Flags().Intersects(header.TCPFlagAck|header.TCPFlagRst))
	}
	return false
}
