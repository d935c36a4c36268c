package facts

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
)

// Listener is a socket of the host that waits for clients.
type Listener struct {
	netip.AddrPort
	UDP   bool
	Inode uint64
}

// Listeners lists the host's TCP and UDP sockets that have no peer.
//
//nolint:staticcheck // the replacements of NetTCP and NetTCP6 need a kernel module
func Listeners() (open []Listener, err error) {
	const listening = 10 // TCP_LISTEN
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	var errs [4]error
	var tcp4, tcp6 procfs.NetTCP
	var udp4, udp6 procfs.NetUDP
	tcp4, errs[0] = proc.NetTCP()
	tcp6, errs[1] = proc.NetTCP6()
	udp4, errs[2] = proc.NetUDP()
	udp6, errs[3] = proc.NetUDP6()
	for _, err := range errs {
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel may lack IPv6
			return nil, fmt.Errorf("list the host's sockets: %w", err)
		}
	}
	for i, socket := range slices.Concat(tcp4, tcp6, procfs.NetTCP(udp4), procfs.NetTCP(udp6)) {
		address, _ := netip.AddrFromSlice(socket.LocalAddr)
		if udp := i >= len(tcp4)+len(tcp6); udp && socket.RemPort == 0 || !udp && socket.St == listening {
			open = append(open, Listener{netip.AddrPortFrom(address.Unmap(), uint16(socket.LocalPort)), udp, socket.Inode})
		}
	}
	return open, nil
}
