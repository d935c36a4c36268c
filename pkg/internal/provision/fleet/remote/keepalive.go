package remote

import (
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	keepAliveEvery = 10 * time.Second
	// A connection is closed when nothing has arrived for this many times keepAliveEvery.
	silentPeriods = 4
)

// keepAlive makes an idle host send something.
func keepAlive(client *ssh.Client, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(keepAliveEvery):
			_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil)
		}
	}
}

// watchedConn notices when the other side has gone silent. Any data counts, because on a slow link a keep-alive request waits
// behind megabytes of an upload, which the host acknowledges as it reads them.
type watchedConn struct {
	net.Conn
	heard atomic.Bool
}

func (c *watchedConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if n > 0 {
		c.heard.Store(true)
	}
	return n, err
}

// closeWhenSilent ends the connection of a silent host, and with it every script that runs over the connection.
func (c *watchedConn) closeWhenSilent(ended <-chan struct{}) {
	for silent := 0; silent < silentPeriods; {
		select {
		case <-ended:
			return
		case <-time.After(keepAliveEvery):
		}
		if silent++; c.heard.Swap(false) {
			silent = 0
		}
	}
	c.Close()
}
