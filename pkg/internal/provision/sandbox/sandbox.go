package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/lan"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// The daemons that are not hosts.
const (
	switchName  = "switch"
	gatewayName = "gateway"
)

const apiServerPort = 6443

// Sandbox is a few hosts on a switch of their own. It is safe for concurrent use.
type Sandbox struct {
	name   string
	dir    string
	config config
}

// Name is the name given to Create.
func (s *Sandbox) Name() string { return s.name }

// Isolated reports whether the hosts reach only each other.
func (s *Sandbox) Isolated() bool { return s.config.Isolated }

// Minimal reports whether the hosts have an almost empty root.
func (s *Sandbox) Minimal() bool { return s.config.Minimal }

// Dir is the sandbox's state directory. Files that a caller adds to it are deleted by Remove.
func (s *Sandbox) Dir() string { return s.dir }

// Hosts returns host1, host2 and so on.
func (s *Sandbox) Hosts() []*Host {
	hosts := make([]*Host, s.config.Hosts)
	for i := range hosts {
		hosts[i] = &Host{sandbox: s, number: i + 1}
	}
	return hosts
}

// Host returns the host of that name, or ErrNotFound.
func (s *Sandbox) Host(name string) (*Host, error) {
	for _, host := range s.Hosts() {
		if host.Name() == name {
			return host, nil
		}
	}
	have := "only host1"
	if s.config.Hosts > 1 {
		have = fmt.Sprintf("host1 to host%d", s.config.Hosts)
	}
	return nil, fmt.Errorf("host %q %w; sandbox %q has %s", name, ErrNotFound, s.name, have)
}

// APIAddress is the address on the machine that leads to host1:6443, or "" when isolated or off.
func (s *Sandbox) APIAddress() string {
	st, err := s.read()
	if err != nil || !st.running(gatewayName) {
		return ""
	}
	return fmt.Sprintf("127.0.0.1:%d", st.APIPort)
}

// Up starts whatever is not running: the switch, the gateway and each host. After a failure what did start
// stays up, and Up can be called again.
func (s *Sandbox) Up(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("start sandbox %q: sandboxes need root", s.name)
	}
	return s.locked(ctx, func(st *state) error {
		if !st.Complete {
			return fmt.Errorf("sandbox %q is only half made or half removed; remove it and create it again", s.name)
		}
		if err := s.upSwitch(ctx, st); err != nil {
			return fmt.Errorf("start the switch of sandbox %q: %w", s.name, err)
		}
		network, err := lan.Open(st.Daemons[switchName])
		if err != nil {
			return err
		}
		defer network.Close()
		if err := s.upGateway(ctx, st); err != nil {
			return fmt.Errorf("start the gateway of sandbox %q: %w", s.name, err)
		}
		for _, host := range s.Hosts() {
			if err := host.up(ctx, st, network); err != nil {
				return fmt.Errorf("start %s: %w", host, err)
			}
		}
		return nil
	})
}

func (s *Sandbox) upSwitch(ctx context.Context, st *state) error {
	if st.running(switchName) {
		return nil
	}
	// A gateway that outlived its switch is attached to nothing.
	if err := s.stop(ctx, st, gatewayName); err != nil {
		return err
	}
	launched, err := s.launch(ctx, st, switchName, protocol.Launch{})
	if err != nil {
		return err
	}
	st.Daemons[switchName] = launched.Process
	return st.write(s.dir)
}

func (s *Sandbox) upGateway(ctx context.Context, st *state) error {
	if s.config.Isolated || st.running(gatewayName) {
		return nil
	}
	ports := []int{s.config.APIPort}
	if s.config.APIPort == 0 {
		// The last port first, so that a kubeconfig stays valid across a restart.
		ports = []int{st.APIPort, 0}
	}
	launched, err := s.launch(ctx, st, gatewayName, protocol.Launch{Gateway: &protocol.Gateway{
		Switch:   st.Daemons[switchName],
		APIPorts: ports,
		API:      netip.AddrPortFrom(lan.HostAddress(1), apiServerPort),
	}})
	if err != nil {
		return err
	}
	st.Daemons[gatewayName], st.APIPort = launched.Process, launched.APIPort
	return st.write(s.dir)
}

// gateway is the zero address when there is none.
func (s *Sandbox) gateway() netip.Addr {
	if s.config.Isolated {
		return netip.Addr{}
	}
	return lan.GatewayAddress()
}

// Remove kills everything in the sandbox and deletes its cgroups and its directory. It can be repeated.
// If anything is mounted in the directory, it stops the sandbox, deletes no file and returns an error.
func (s *Sandbox) Remove(ctx context.Context) error {
	err := s.locked(ctx, func(st *state) error {
		var daemons []string
		for _, host := range s.Hosts() {
			daemons = append(daemons, host.Name())
		}
		if err := s.stop(ctx, st, append(daemons, gatewayName, switchName)...); err != nil {
			return err
		}
		group, err := s.cgroup()
		if err != nil {
			return err
		}
		if err := group.Destroy(ctx); err != nil {
			return err
		}
		// Best effort: a full disk must not keep a sandbox from being removed.
		st.Complete = false
		_ = st.write(s.dir)
		return removeState(s.dir)
	})
	if err != nil && !errors.Is(err, ErrNotFound) {
		return fmt.Errorf("remove sandbox %q: %w", s.name, err)
	}
	return nil
}
