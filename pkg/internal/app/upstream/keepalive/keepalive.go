// Package keepalive makes etcd notice within seconds that a connection to a peer is dead.
//
// etcd means to drop a peer's stream after five seconds of silence, but in 3.7 that time-out has no effect:
// transport.NewTimeoutTransport sets Dial, and net/http prefers the DialContext that is set too. So a stream outlives a partition,
// and stays silent for up to two minutes after it, until TCP sends again. Meanwhile a member cannot catch up or win a vote.
// etcd has no hook for its dialer, so this package finds the sockets among the process's open files.
package keepalive

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A stream has a heartbeat every 1.7 s, so a sound one is never probed. A peer that is only slow is safe, since its kernel answers.
const (
	idleSeconds     = 3
	intervalSeconds = 1
	probes          = 3

	sweepEvery = 10 * time.Second
)

// Hasten shortens the TCP keep-alive of this process's connections to a port, for as long as the process runs.
func Hasten(port int) {
	for range time.Tick(sweepEvery) {
		sweep(port)
	}
}

// sweep ignores errors: a file may be closed at any moment, and most are no sockets.
func sweep(port int) {
	files, _ := os.ReadDir("/proc/self/fd")
	for _, file := range files {
		if fd, err := strconv.Atoi(file.Name()); err == nil && remotePort(fd) == port {
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, intervalSeconds)
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, probes)
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, idleSeconds)
		}
	}
}

func remotePort(fd int) int {
	address, _ := unix.Getpeername(fd)
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return address.Port
	case *unix.SockaddrInet6:
		return address.Port
	}
	return 0
}
