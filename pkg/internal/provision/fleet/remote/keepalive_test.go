package remote

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlySilenceEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		watched := &watchedConn{Conn: ours}
		go watched.closeWhenSilent(nil)
		closed := make(chan time.Time)
		go func() { _, _ = io.Copy(io.Discard, watched); closed <- time.Now() }()
		for range 20 {
			time.Sleep(29 * time.Second)
			if _, err := theirs.Write([]byte{0}); err != nil {
				t.Fatalf("a host that still sends was cut off: %v", err)
			}
		}
		last := time.Now()
		if after := (<-closed).Sub(last); after < 40*time.Second || after > 50*time.Second {
			t.Errorf("a silent host was cut off after %s", after)
		}
	})
}
