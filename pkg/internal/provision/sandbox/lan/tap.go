package lan

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/namespace"
)

// Tap adds a port whose Ethernet frames are read from and written to a file. It lasts until that is closed.
func (s *Switch) Tap(port string) (*os.File, error) {
	var tap *os.File
	// A tap belongs to the namespace in which the device was opened.
	err := namespace.Visit(s.file, "net", func() (err error) {
		tap, err = openTap(port)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("add a tap to the switch: %w; load the tun module, or make the sandbox isolated", err)
	}
	link, err := s.links.LinkByName(port)
	if err == nil {
		err = s.links.LinkSetUp(link)
	}
	if err == nil {
		err = s.Connect(port, true)
	}
	if err != nil {
		tap.Close()
		return nil, fmt.Errorf("connect the tap to the switch: %w", err)
	}
	return tap, nil
}

func openTap(name string) (*os.File, error) {
	const device = "/dev/net/tun"
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	// Not os.OpenFile: the device cannot be polled before it has an interface.
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", device, err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), device), nil
}
