package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

func send(ctx context.Context, address string) error {
	content, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return err
	}
	_, err = conn.Write(content)
	return errors.Join(err, conn.Close())
}

func frame(name string) error {
	content, readErr := io.ReadAll(os.Stdin)
	link, linkErr := net.InterfaceByName(name)
	if err := errors.Join(readErr, linkErr); err != nil {
		return err
	}
	socket, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW, 0)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Sendto(socket, content, 0, &syscall.SockaddrLinklayer{Ifindex: link.Index}), syscall.Close(socket))
}
