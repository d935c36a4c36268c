package smoke

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Answer accepts connections and echoes packets at ports such as "udp/10.0.0.1:8472", until stop is called. It skips a port that it
// cannot bind; preflight reports that.
func Answer(ports []string) (stop func()) {
	var (
		open    []io.Closer
		serving sync.WaitGroup
	)
	for _, port := range ports {
		if network, address, _ := strings.Cut(port, "/"); network == "tcp" {
			if listener, err := net.Listen(network, address); err == nil {
				open = append(open, listener)
				serving.Go(func() { accept(listener) })
			}
		} else if conn, err := net.ListenPacket(network, address); err == nil {
			open = append(open, conn)
			serving.Go(func() { echo(conn) })
		}
	}
	return func() {
		for _, one := range open {
			one.Close()
		}
		serving.Wait()
	}
}

func accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		conn.Close()
	}
}

func echo(conn net.PacketConn) {
	for packet := make([]byte, 1); ; {
		_, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(packet, from) // the other side retries
	}
}

// Reach tries each port, and returns the reason for each port that does not answer.
func Reach(ctx context.Context, ports []string) map[string]string {
	var (
		mu     sync.Mutex
		tries  errgroup.Group
		failed = map[string]string{}
	)
	tries.SetLimit(256)
	for _, port := range ports {
		tries.Go(func() (err error) {
			for range 3 {
				if err = reach(ctx, port); err == nil {
					return nil
				}
			}
			if cause := new(net.OpError); errors.As(err, &cause) {
				err = cause.Err
			}
			mu.Lock()
			defer mu.Unlock()
			failed[port] = err.Error()
			return nil
		})
	}
	_ = tries.Wait()
	return failed
}

func reach(ctx context.Context, port string) error {
	const patience = 2 * time.Second
	network, address, _ := strings.Cut(port, "/")
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if network == "tcp" {
		return nil
	}
	packet := []byte{0}
	if _, err := conn.Write(packet); err != nil {
		return err
	} else if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err = conn.Read(packet)
	return err
}
