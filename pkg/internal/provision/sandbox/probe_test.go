package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

// probe is what the test binary does when it is run on a host.
func probe(verb string, args []string) error {
	switch verb {
	case "serve":
		return serve(args[0])
	case "ask":
		return askServer(args[0], args[1])
	case "resolve":
		addresses, err := net.DefaultResolver.LookupHost(context.Background(), args[0])
		fmt.Println(strings.Join(addresses, " "))
		return err
	case "address":
		return addAddress(args[0])
	case "nested":
		return nested(args[0], args[1:])
	}
	return fmt.Errorf("unknown probe %q", verb)
}

// serve answers TCP and UDP clients with the host's name. Over TCP it waits for the client's half-close.
func serve(address string) error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp4", address)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp4", address)
	if err != nil {
		return err
	}
	go func() {
		for {
			if _, from, err := packets.ReadFrom(make([]byte, 64)); err == nil {
				_, _ = packets.WriteTo([]byte(name), from)
			}
		}
	}()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		if n, _ := io.Copy(io.Discard, conn); n == requestSize {
			_, _ = io.WriteString(conn, name)
		}
		conn.Close()
	}
}

// requestSize takes many full frames.
const requestSize = 1 << 20

func askServer(network, address string) error {
	conn, err := net.DialTimeout(network, address, 2*time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	if tcp, ok := conn.(*net.TCPConn); ok {
		_, err = tcp.Write(make([]byte, requestSize))
		err = errors.Join(err, tcp.CloseWrite(), conn.SetDeadline(time.Now().Add(time.Minute)))
	} else {
		_, err = conn.Write([]byte("?"))
		err = errors.Join(err, conn.SetDeadline(time.Now().Add(2*time.Second)))
	}
	if err != nil {
		return err
	}
	answer := make([]byte, 64)
	n, err := conn.Read(answer)
	fmt.Println(string(answer[:n]))
	return err
}

func addAddress(prefix string) error {
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	address, err := netlink.ParseAddr(prefix)
	if err != nil {
		return err
	}
	return netlink.AddrAdd(link, address)
}

// nested drives a sandbox with a gateway, for which the host that this runs on is the machine.
func nested(verb string, args []string) error {
	ctx, store := context.Background(), sandbox.Store{Dir: sandbox.DefaultDir}
	if verb == "create" {
		port, err := strconv.Atoi(args[0])
		if err != nil {
			return err
		}
		_, err = store.Create("inner", sandbox.Options{Hosts: 2, APIPort: port, Helper: os.Stdin, Executable: "/usr/local/bin/keelson"})
		return err
	}
	box, err := store.Open("inner")
	if err != nil {
		return err
	}
	host := box.Hosts()[0]
	switch verb {
	case "up":
		err = box.Up(ctx)
		fmt.Println(box.APIAddress())
	case "run":
		cmd := host.Command(ctx, args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		err = cmd.Run()
	case "start":
		_, err = host.Start(ctx, "", args...)
	case "remove":
		err = box.Remove(ctx)
	}
	return err
}
