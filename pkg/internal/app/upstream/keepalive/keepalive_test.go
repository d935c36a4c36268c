package keepalive

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// dial connects to a new listener as etcd does to a peer.
func dial(t *testing.T, address string) (conn *net.TCPConn, port int) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Skip("SKIPPED: ", err)
	}
	t.Cleanup(func() { listener.Close() })
	dialed, err := (&net.Dialer{KeepAlive: 30 * time.Second}).Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialed.Close() })
	return dialed.(*net.TCPConn), listener.Addr().(*net.TCPAddr).Port
}

// patience is how many seconds of silence the kernel allows the connection.
func patience(t *testing.T, conn *net.TCPConn) (seconds int) {
	t.Helper()
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			idle, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)
			interval, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)
			count, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
			seconds = idle + interval*count
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	return seconds
}

func TestOnlyConnectionsToPeersAreHastened(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			peer, port := dial(t, address)
			other, _ := dial(t, address)
			before := patience(t, other)
			sweep(port)
			if got := patience(t, peer); got != 6 {
				t.Errorf("a peer may be silent for %d s, want 6", got)
			}
			if got := patience(t, other); got != before {
				t.Errorf("another connection may be silent for %d s, want %d as before", got, before)
			}
		})
	}
}
