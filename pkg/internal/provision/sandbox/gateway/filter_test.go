package gateway

import (
	"net/netip"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/lan"
)

// frame builds, in memory only, a packet that a host hands to its gateway.
func frame(protocol tcpip.TransportProtocolNumber, destination string, flags header.TCPFlags) []byte {
	const size = header.IPv4MinimumSize + header.TCPMinimumSize
	to := netip.MustParseAddrPort(destination)
	data := make([]byte, header.EthernetMinimumSize+size)
	header.Ethernet(data).Encode(&header.EthernetFields{
		DstAddr: tcpip.LinkAddress(lan.HardwareAddress(lan.GatewayAddress())), Type: header.IPv4ProtocolNumber,
	})
	packet := header.IPv4(data[header.EthernetMinimumSize:])
	packet.Encode(&header.IPv4Fields{TotalLength: size, Protocol: uint8(protocol), DstAddr: tcpip.AddrFrom4(to.Addr().As4())})
	// UDP has its ports in the same place.
	header.TCP(packet.Payload()).Encode(&header.TCPFields{DstPort: to.Port(), Flags: flags})
	return data
}

func TestAdmit(t *testing.T) {
	const tcp, udp, icmp = header.TCPProtocolNumber, header.UDPProtocolNumber, header.ICMPv4ProtocolNumber
	const syn = header.TCPFlagSyn
	flooded := frame(tcp, "198.51.100.2:80", syn)
	copy(flooded, lan.HardwareAddress(lan.HostAddress(2)))
	for _, c := range []struct {
		name  string
		frame []byte
		want  bool
	}{
		{"TCP out", frame(tcp, "198.51.100.2:80", syn), true},
		{"UDP to a private network", frame(udp, "192.168.1.1:123", 0), true},
		{"DNS", frame(udp, "10.99.0.1:53", 0), true},
		{"DNS over TCP", frame(tcp, "10.99.0.1:53", syn), true},
		{"the API server's answer", frame(tcp, "10.99.0.1:40000", syn|header.TCPFlagAck), true},
		{"ping of the gateway", frame(icmp, "10.99.0.1:0", 0), true},
		{"ping out", frame(icmp, "198.51.100.2:0", 0), false},
		{"another TCP port of the gateway", frame(tcp, "10.99.0.1:22", syn), false},
		{"another UDP port of the gateway", frame(udp, "10.99.0.1:67", 0), false},
		{"the sandbox's own subnet", frame(tcp, "10.99.0.12:80", syn), false},
		{"loopback", frame(tcp, "127.0.0.1:80", syn), false},
		{"unspecified", frame(tcp, "0.0.0.0:80", syn), false},
		{"link-local", frame(tcp, "169.254.7.2:80", syn), false},
		{"multicast", frame(udp, "224.0.0.251:5353", 0), false},
		{"broadcast", frame(udp, "255.255.255.255:67", 0), false},
		{"flooded for another host", flooded, false},
	} {
		if got := admit(c.frame); got != c.want {
			t.Errorf("%s: admitted %v, want %v", c.name, got, c.want)
		}
		for size := range c.frame {
			if admit(c.frame[:size]) {
				t.Errorf("%s: admitted its first %d bytes", c.name, size)
			}
		}
	}
}
