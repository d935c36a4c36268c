package netpol

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// inOwnNetwork runs the test again in a process with a new network namespace, and is true only there. A
// thread's namespace would not do, since any goroutine may start nft.
func inOwnNetwork(t *testing.T) bool {
	t.Helper()
	const variable = "KEELSON_TEST_OUTER_NETWORK"
	here, err := os.Readlink("/proc/self/ns/net")
	must(t, err)
	if outer := os.Getenv(variable); outer != "" && outer != here {
		return true
	}
	_, noNft := exec.LookPath("nft")
	_, noFilter := os.Stat("/proc/sys/net/bridge")
	if os.Geteuid() != 0 || noNft != nil || noFilter != nil {
		fmt.Fprintf(os.Stderr, "SKIPPED %s: it needs root, nft and br_netfilter\n", t.Name())
		t.SkipNow()
	}
	t.Parallel()
	again := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), variable+"="+here)
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	out, err := again.CombinedOutput()
	if t.Logf("%s", out); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Errorf("in its own network: %v", err)
	}
	return false
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func nft(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("nft", "--handle", script).CombinedOutput()
	if err != nil {
		t.Fatalf("nft %s: %v: %s", script, err, out)
	}
	return string(out)
}

func eventually(t *testing.T, condition func() error) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if err := condition(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%v\n%s", err, nft(t, "list ruleset"))
		}
	}
}

// station is a network namespace that answers on TCP and UDP ports 80 and 81, or a Service's addresses.
type station struct {
	network   netns.NsHandle
	addresses []string
}

// within calls open on a thread that ends afterwards. Sockets that it opens stay in the namespace.
func (s station) within(open func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if err := netns.Set(s.network); err != nil {
			done <- err
			return
		}
		done <- open()
	}()
	return <-done
}

// wire is a node: pods a, b, c and "new" on the bridge, and "far" behind a route. The Service "svc" leads
// to a, and "a-link" is a's link-local address.
type wire map[string]station

func newWire(t *testing.T) wire {
	for key, value := range map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "ipv6/conf/default/accept_dad": "0",
		"bridge/bridge-nf-call-iptables": "1", "bridge/bridge-nf-call-ip6tables": "1",
	} {
		must(t, os.WriteFile("/proc/sys/net/"+key, []byte(value), 0o644))
	}
	home, err := netns.Get()
	must(t, err)
	w := wire{
		"node":   {home, []string{"10.42.0.1", "fd42::1"}},
		"svc":    {addresses: []string{"10.43.0.1", "fd43::1"}},
		"a-link": {addresses: []string{"fe80::2%eth0"}},
	}
	// With an address of its own, the bridge does not change it as ports are added.
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: layout.Bridge, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}}
	must(t, netlink.LinkAdd(bridge))
	must(t, errors.Join(raise("lo"), raise(layout.Bridge, w["node"].addresses...)))
	w["node"].serve(t)

	for name, host := range map[string]int{"a": 2, "b": 3, "c": 4, "new": 5} {
		addresses := []string{fmt.Sprint("10.42.0.", host), fmt.Sprint("fd42::", host)}
		w[name] = newStation(t, "veth-"+name, w["node"].addresses, addresses)
		must(t, w[name].within(func() error { return raise("eth0", fmt.Sprint("fe80::", host)) }))
		port, err := netlink.LinkByName("veth-" + name)
		must(t, err)
		must(t, errors.Join(netlink.LinkSetMaster(port, bridge), netlink.LinkSetHairpin(port, true), netlink.LinkSetUp(port)))
	}
	gateways := []string{"10.42.1.1", "fd42:1::1"}
	w["far"] = newStation(t, "to-far", gateways, []string{"10.42.1.2", "fd42:1::2"})
	must(t, raise("to-far", gateways...))

	nft(t, `add table inet proxy
		add chain inet proxy in { type nat hook prerouting priority -100; }
		add chain inet proxy out { type nat hook postrouting priority 100; }
		add rule inet proxy in ip daddr 10.43.0.1 dnat ip to 10.42.0.2
		add rule inet proxy in ip6 daddr fd43::1 dnat ip6 to fd42::2
		add rule inet proxy out ip saddr 10.42.0.2 ip daddr 10.42.0.2 masquerade
		add rule inet proxy out ip6 saddr fd42::2 ip6 daddr fd42::2 masquerade`)
	return w
}

func raise(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address := netip.MustParseAddr(text)
		mask := net.CIDRMask(map[int]int{32: 24, 128: 64}[address.BitLen()], address.BitLen())
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: mask}, Flags: syscall.IFA_F_NODAD}))
	}
	return errors.Join(err, netlink.LinkSetUp(link))
}

func newStation(t *testing.T, link string, gateways, addresses []string) station {
	home, err := netns.Get()
	must(t, err)
	defer home.Close()
	s := station{addresses: addresses}
	must(t, station{network: home}.within(func() (err error) {
		if s.network, err = netns.New(); err != nil {
			return err
		}
		// With a second link-local address, a UDP reply might come from the wrong one.
		return os.WriteFile("/proc/sys/net/ipv6/conf/default/addr_gen_mode", []byte("1"), 0o644)
	}))
	must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: link}, PeerName: "eth0", PeerNamespace: netlink.NsFd(s.network)}))
	must(t, s.within(func() error {
		err := errors.Join(raise("lo"), raise("eth0", addresses...))
		for _, gateway := range gateways {
			err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(gateway)}))
		}
		return err
	}))
	s.serve(t)
	return s
}

func (s station) serve(t *testing.T) {
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	for _, port := range []string{"80", "81"} {
		must(t, s.within(func() error {
			streams, err := net.Listen("tcp", ":"+port)
			if err != nil {
				return err
			}
			t.Cleanup(func() { streams.Close() })
			serving.Go(func() {
				for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
					_, _ = conn.Read(make([]byte, 1))
					_, _ = conn.Write([]byte{1})
					conn.Close()
				}
			})
			packets, err := net.ListenPacket("udp", ":"+port)
			if err != nil {
				return err
			}
			t.Cleanup(func() { packets.Close() })
			serving.Go(func() {
				buffer := make([]byte, 1)
				for _, from, err := packets.ReadFrom(buffer); err == nil; _, from, err = packets.ReadFrom(buffer) {
					_, _ = packets.WriteTo(buffer, from)
				}
			})
			return nil
		}))
	}
}

// call is one exchange. Its source port is given, because a port that comes up again would be taken for a
// flow that is already allowed.
func (s station) call(network, address string, sourcePort int) error {
	const silence = 300 * time.Millisecond
	return s.within(func() error {
		dialer := net.Dialer{Timeout: silence, LocalAddr: &net.TCPAddr{Port: sourcePort}}
		if network == "udp" {
			dialer.LocalAddr = &net.UDPAddr{Port: sourcePort}
		}
		if before, after, zoned := strings.Cut(address, "%eth0"); zoned {
			// Package net remembers links' numbers by name, whatever the namespace.
			link, err := netlink.LinkByName("eth0")
			if err != nil {
				return err
			}
			address = fmt.Sprint(before, "%", link.Attrs().Index, after)
		}
		conn, err := dialer.Dial(network, address)
		if err != nil {
			return err
		}
		defer conn.Close()
		deadlineErr := conn.SetDeadline(time.Now().Add(silence))
		_, writeErr := conn.Write([]byte{1})
		_, readErr := conn.Read(make([]byte, 1))
		return errors.Join(deadlineErr, writeErr, readErr)
	})
}

// prober checks who reaches whom.
type prober struct {
	wire
	calls int
}

// expect waits until the allowed flows are answered and the denied ones meet silence, all in one round.
// Flows are "from to [port [protocol]]". What is left out means port 80 and both protocols, and every
// address of the destination is tried.
func (p *prober) expect(t *testing.T, allowed, denied string) {
	t.Helper()
	eventually(t, func() error {
		var calls sync.WaitGroup
		var mu sync.Mutex
		var wrong []error
		for want, flows := range map[bool]string{true: allowed, false: denied} {
			for text := range strings.FieldsFuncSeq(flows, func(r rune) bool { return r == ',' }) {
				from, to, port, networks := "", "", "80", "tcp+udp"
				_, _ = fmt.Sscan(text, &from, &to, &port, &networks) // what is left out keeps its default
				if p.wire[from].addresses == nil || p.wire[to].addresses == nil {
					t.Fatalf("no such station in %q", text)
				}
				for network := range strings.SplitSeq(networks, "+") {
					for _, address := range p.wire[to].addresses {
						p.calls++
						sourcePort := 1024 + p.calls%60000
						calls.Go(func() {
							err := p.wire[from].call(network, net.JoinHostPort(address, port), sourcePort)
							var failure net.Error
							if silent := errors.As(err, &failure) && failure.Timeout(); want && err != nil || !want && !silent {
								mu.Lock()
								defer mu.Unlock()
								wrong = append(wrong, fmt.Errorf("%s, by %s to %s: allowed should be %t: %w", text, network, address, want, err))
							}
						})
					}
				}
			}
		}
		calls.Wait()
		return errors.Join(wrong...)
	})
}
