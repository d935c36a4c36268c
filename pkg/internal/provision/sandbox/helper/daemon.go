package helper

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/gateway"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/rootfs"
)

// daemon sets itself up, tells its launcher how that went, and serves until it is killed.
func daemon() error {
	reporter := inherited(0, "report")
	serve, ready, err := prepare()
	if err != nil {
		ready.Error = err.Error()
	}
	if err := errors.Join(err, json.NewEncoder(reporter).Encode(ready), reporter.Close()); err != nil {
		return err
	}
	return serve()
}

func prepare() (serve func() error, ready report, err error) {
	var request protocol.Launch
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return nil, ready, fmt.Errorf("read the request: %w", err)
	}
	switch {
	case request.Host != nil:
		return reaper(), ready, boot(*request.Host)
	case request.Gateway != nil:
		g, err := gateway.New(*request.Gateway)
		if err != nil {
			return nil, ready, err
		}
		return g.Serve, report{APIPort: g.APIPort()}, nil
	}
	return holdNamespace, ready, nil
}

func boot(host protocol.Host) error {
	// Outside a new pid namespace, the following steps would rename the machine and replace its root.
	if os.Getpid() != 1 {
		return errors.New("a host's init must be the first process of new namespaces")
	}
	if err := unix.Sethostname([]byte(host.Name)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	return rootfs.Enter(host)
}

// reaper returns the main loop of an init. From now on no signal from inside the host ends the process, as
// none ends a real init.
func reaper() func() error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals)
	return func() error {
		for {
			if pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil); pid <= 0 && !errors.Is(err, unix.EINTR) {
				<-signals
			}
		}
	}
}

// holdNamespace keeps a switch alive: a namespace with no process would need a mount on the machine.
func holdNamespace() error {
	for {
		_ = unix.Pause()
	}
}
