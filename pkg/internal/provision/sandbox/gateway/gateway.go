// Package gateway is a sandbox's way out: a network stack in user space, plugged into the switch, that turns
// the hosts' packets into ordinary sockets on the machine. It listens on one port of the machine's loopback.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/containers/gvisor-tap-vsock/pkg/types"
	"github.com/containers/gvisor-tap-vsock/pkg/virtualnetwork"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/lan"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// Gateway lasts as long as its process: the network stack cannot be stopped.
type Gateway struct {
	stack    *virtualnetwork.VirtualNetwork
	tap      net.Conn
	listener *net.TCPListener
	api      netip.AddrPort
}

// New plugs a gateway into its switch and binds the API port.
func New(spec protocol.Gateway) (*Gateway, error) {
	stack, err := virtualnetwork.New(&types.Configuration{
		MTU:               lan.MTU,
		Subnet:            lan.Subnet().String(),
		GatewayIP:         lan.GatewayAddress().String(),
		GatewayMacAddress: lan.HardwareAddress(lan.GatewayAddress()).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("create the network stack: %w", err)
	}
	network, err := lan.Open(spec.Switch)
	if err != nil {
		return nil, err
	}
	defer network.Close()
	tap, err := network.Tap("gateway")
	if err != nil {
		return nil, err
	}
	for _, port := range spec.APIPorts {
		var listener *net.TCPListener
		if listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil {
			return &Gateway{stack: stack, tap: filteredTap{tap}, listener: listener, api: spec.API}, nil
		}
	}
	tap.Close()
	return nil, fmt.Errorf("open the API port: %w; free it, or make a sandbox with another port", err)
}

// APIPort is the port of 127.0.0.1 that was bound.
func (g *Gateway) APIPort() int {
	return int(netip.MustParseAddrPort(g.listener.Addr().String()).Port())
}

// Serve carries traffic until the tap fails.
func (g *Gateway) Serve() error {
	ctx, cancel := context.WithCancel(context.Background())
	var work sync.WaitGroup
	work.Go(func() {
		for {
			client, err := g.listener.AcceptTCP()
			switch {
			case err == nil:
				work.Go(func() { g.forward(ctx, client) })
			case errors.Is(err, net.ErrClosed):
				return
			default:
				// The process is probably out of file descriptors, which is temporary.
				log.Printf("accept on the API port: %v", err)
				time.Sleep(time.Second)
			}
		}
	})
	// Bess is the framing of a tap: one frame for each read and write.
	err := g.stack.AcceptBess(ctx, g.tap)
	cancel()
	g.listener.Close()
	work.Wait()
	return err
}

// forward connects a client on the machine to the API server. If no API server answers, it closes the client's connection.
func (g *Gateway) forward(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	dialing, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	server, err := g.stack.DialContextTCP(dialing, g.api.String())
	if err != nil {
		return
	}
	hangUp := func() {
		client.Close()
		server.Close()
	}
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	relay := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			hangUp()
		}
	}
	var upstream sync.WaitGroup
	upstream.Go(func() { relay(server, client) })
	relay(client, server)
	upstream.Wait()
}
