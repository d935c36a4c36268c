package sandbox

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/lan"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// Host is one machine of a sandbox.
type Host struct {
	sandbox *Sandbox
	number  int
}

// Name is the host name: host1, host2 and so on.
func (h *Host) Name() string { return fmt.Sprintf("host%d", h.number) }

// String names the host and its sandbox, for messages.
func (h *Host) String() string { return fmt.Sprintf("%s of sandbox %q", h.Name(), h.sandbox.name) }

// Address is the address of the host's eth0.
func (h *Host) Address() netip.Addr { return lan.HostAddress(h.number) }

// PID returns the pid of the host's init as the machine sees it, or 0 when the host is off.
func (h *Host) PID() int {
	st, err := h.sandbox.read()
	if err != nil || !st.running(h.Name()) {
		return 0
	}
	return st.Daemons[h.Name()].PID
}

// Root is the path of the host's root directory; while the host is off, a path that does not exist.
// An absolute symbolic link below it leads to the machine's files, unless it is opened through os.Root.
func (h *Host) Root() string { return fmt.Sprintf("/proc/%d/root", h.PID()) }

func (h *Host) up(ctx context.Context, st *state, network *lan.Switch) error {
	s, name := h.sandbox, h.Name()
	booting := !st.running(name)
	if booting {
		spec := &protocol.Host{
			Name: name, Address: h.Address(), Nameserver: s.gateway(), Minimal: s.config.Minimal,
			Disk: s.path(name), Store: filepath.Dir(s.dir),
		}
		if s.config.Executable {
			spec.Executable = s.path(executableFile)
		}
		launched, err := s.launch(ctx, st, name, protocol.Launch{Host: spec})
		if err != nil {
			return err
		}
		st.Daemons[name] = launched.Process
	}
	if booting || !network.Plugged(name) {
		if err := network.Plug(name, st.Daemons[name], h.Address(), s.gateway()); err != nil {
			return err
		}
	}
	if err := network.Connect(name, !st.Partitioned[name]); err != nil || !booting {
		return err
	}
	// Recorded last, so that a host that counts as running has its network.
	return st.write(s.dir)
}

// PowerCut kills every process of the host at once and returns when they are gone. The disk is kept, with
// all that was written to it, synced or not. Up boots the host again.
func (h *Host) PowerCut(ctx context.Context) error {
	return h.sandbox.locked(ctx, func(st *state) error {
		if err := h.sandbox.stop(ctx, st, h.Name()); err != nil {
			return fmt.Errorf("cut the power of %s: %w", h, err)
		}
		return st.write(h.sandbox.dir)
	})
}

// Partition drops all the host's traffic at the switch. It lasts until Heal, even across a power cut.
func (h *Host) Partition() error { return h.setPartitioned(true) }

// Heal ends a partition.
func (h *Host) Heal() error { return h.setPartitioned(false) }

// Partitioned reports whether the host is cut off from the switch.
func (h *Host) Partitioned() bool {
	st, err := h.sandbox.read()
	return err == nil && st.Partitioned[h.Name()]
}

func (h *Host) setPartitioned(partitioned bool) error {
	return h.sandbox.locked(context.Background(), func(st *state) error {
		if st.running(switchName) && st.running(h.Name()) {
			network, err := lan.Open(st.Daemons[switchName])
			if err != nil {
				return err
			}
			defer network.Close()
			if err := network.Connect(h.Name(), !partitioned); err != nil {
				return fmt.Errorf("%s: %w; bring the sandbox up to repair its network", h, err)
			}
		}
		st.Partitioned[h.Name()] = partitioned
		return st.write(h.sandbox.dir)
	})
}
