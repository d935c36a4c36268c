package netpol

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// addOutsider joins a host that routes everything through the node, and publishes b's port 80 as the node's port 8080.
func (w wire) addOutsider(t *testing.T) {
	w["outside"] = station{w["node"].network, []string{"192.0.2.1", "2001:db8::1"}}
	w["lan"] = newStation(t, "to-lan", w["outside"].addresses, []string{"192.0.2.2", "2001:db8::2"})
	must(t, raise("to-lan", w["outside"].addresses...))
	nft(t, `add rule inet proxy in ip daddr 192.0.2.1 th dport 8080 meta l4proto { tcp, udp } dnat ip to 10.42.0.3:80
		add rule inet proxy in ip6 daddr 2001:db8::1 th dport 8080 meta l4proto { tcp, udp } dnat ip6 to [fd42::3]:80`)
}

func TestOutsidersReachOnlyWhatIsPublished(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	p := &prober{wire: newWire(t)}
	p.addOutsider(t)
	const published, inside = "lan outside, lan outside 8080, a lan, a b, b svc", "lan a, lan svc, lan node 80 tcp"
	p.expect(t, published+", far a, "+inside, "")

	run := startRun(t, fake.NewSimpleClientset())
	p.expect(t, published+", far a, a far", inside)
	run.nodes <- Nodes{Subnets: localSubnets(), Addresses: addresses(p.wire["lan"].addresses...)}
	p.expect(t, "lan a", "")
	run.nodes <- Nodes{Subnets: localSubnets()}
	p.expect(t, published, inside)
	run.stop()

	// With a tunnel, a pod's address on the node's own link is a forgery.
	perimeter := routedPerimeter()
	perimeter.Tunnel, perimeter.Routed = true, prefixes("192.0.2.0/24", "192.0.2.2/32", "2001:db8::/64")
	startRunWithin(t, fake.NewSimpleClientset(), perimeter)
	p.expect(t, published+", "+inside, "far a, far outside")
}

func addresses(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// inbox is a UDP port of a station.
type inbox struct{ net.PacketConn }

func (s station) listen(t *testing.T, port string) (box inbox) {
	must(t, s.within(func() (err error) {
		box.PacketConn, err = net.ListenPacket("udp", ":"+port)
		return err
	}))
	t.Cleanup(func() { box.Close() })
	return box
}

// expect waits until what send sends arrives, or does not.
func (box inbox) expect(t *testing.T, what string, arrives bool, send func() error) {
	t.Helper()
	eventually(t, func() error {
		must(t, errors.Join(send(), box.SetReadDeadline(time.Now().Add(300*time.Millisecond))))
		if _, _, err := box.ReadFrom(make([]byte, 64)); (err == nil) != arrives {
			return fmt.Errorf("%s: arriving should be %t", what, arrives)
		}
		return nil
	})
}

func TestTheTunnelIsForNodesAlone(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	w := newWire(t)
	w.addOutsider(t)
	packet := func(from, to string, vni byte) func() error {
		return func() error {
			return w[from].within(func() error {
				conn, err := net.Dial("udp", net.JoinHostPort(to, "8472"))
				if err != nil {
					return err
				}
				defer conn.Close()
				_, err = conn.Write([]byte{8, 0, 0, 0, 0, 0, vni, 0})
				return err
			})
		}
	}
	here, there, inPod := w["node"].listen(t, "8472"), w["lan"].listen(t, "8472"), w["b"].listen(t, "8472")
	perimeter := routedPerimeter()
	perimeter.Tunnel = true
	for i, own := range w["outside"].addresses {
		other := w["lan"].addresses[i]
		must(t, Remove())
		here.expect(t, "a stranger's, without rules", true, packet("lan", own, 1))
		there.expect(t, "a pod's to another node, without rules", true, packet("a", other, 1))

		run := startRunWithin(t, fake.NewSimpleClientset(), perimeter)
		here.expect(t, "a stranger's", false, packet("lan", own, 1))
		here.expect(t, "that of another VXLAN", true, packet("lan", own, 2))
		run.nodes <- Nodes{Subnets: localSubnets(), Addresses: addresses(own, other)}
		here.expect(t, "a node's", true, packet("lan", own, 1))
		here.expect(t, "a pod's to its node", false, packet("a", own, 1))
		here.expect(t, "a pod's to its gateway", false, packet("a", w["node"].addresses[i], 1))
		there.expect(t, "a pod's to another node", false, packet("a", other, 1))
		inPod.expect(t, "a pod's to a pod", true, packet("a", w["b"].addresses[i], 1))
		run.stop()
	}
}

func (s station) link(t *testing.T) (link netlink.Link) {
	must(t, s.within(func() (err error) {
		link, err = netlink.LinkByName("eth0")
		return err
	}))
	return link
}

// attach leaves the record of a pod that the runtime would.
func (r *running) attach(t *testing.T, w wire, namespace, name string) {
	t.Helper()
	record := fmt.Sprintf(`{"kind": "cniCacheV1", "containerId": %[1]q, "ifName": "eth0", "networkName": "keelson",
		"cniArgs": [["K8S_POD_NAMESPACE", %[2]q], ["K8S_POD_NAME", %[1]q], ["K8S_POD_UID", ""]],
		"result": {"cniVersion": "1.0.0", "interfaces": [{"name": "keelson0"}, {"name": "veth-%[1]s"}, {"name": "eth0", "mac": %[3]q, "sandbox": "/a"}],
			"ips": [{"address": "%[4]s/24"}, {"address": "%[5]s/64"}]}}`, name, namespace, w[name].link(t).Attrs().HardwareAddr, w[name].addresses[0], w[name].addresses[1])
	dir := filepath.Join(r.cache, "results")
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "keelson-"+name+"-eth0"), []byte(record), 0o600))
}

// frame sends a datagram to port 99 of one station from the link of another, with any source addresses and VLAN tags.
func (w wire) frame(t *testing.T, from, to, hardwareOf, addressOf string, tags ...byte) func() error {
	header := slices.Concat([]byte{0x45, 0, 0, 29, 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, addresses(w[addressOf].addresses[0])[0].AsSlice(), addresses(w[to].addresses[0])[0].AsSlice())
	var sum uint32
	for pair := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum+sum>>16))
	frame := slices.Concat([]byte(w[to].link(t).Attrs().HardwareAddr), w[hardwareOf].link(t).Attrs().HardwareAddr, tags, []byte{8, 0}, header, []byte{0, 98, 0, 99, 0, 9, 0, 0, 1})
	index := w[from].link(t).Attrs().Index
	return func() error {
		return w[from].within(func() error {
			socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
			if err != nil {
				return err
			}
			defer unix.Close(socket)
			return unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: index})
		})
	}
}

func TestNoFrameGetsRoundAPolicy(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	w := newWire(t)
	box := w["a"].listen(t, "99")
	run := startRun(t, fake.NewSimpleClientset(newNamespace("x"), w.pod("x", "a"), w.pod("x", "b"), w.pod("x", "c"), w.pod("x", "new"),
		newPolicy(t, "only", "podSelector: {matchLabels: {app: a}}, ingress: [{from: [{podSelector: {matchLabels: {app: b}}}]}]")))
	box.expect(t, "c's own", false, w.frame(t, "c", "a", "c", "c"))
	forged := map[string]func() error{}
	// The link of "new" is never tied.
	for _, from := range []string{"c", "new"} {
		forged[from+" with a tag"] = w.frame(t, from, "a", from, from, 0x81, 0, 0, 0)
		forged[from+" with two tags"] = w.frame(t, from, "a", from, from, 0x88, 0xa8, 0, 0, 0x81, 0, 0, 0)
		forged[from+" with b's IP address"] = w.frame(t, from, "a", from, "b")
		forged[from+" with both of b's addresses"] = w.frame(t, from, "a", "b", "b")
	}
	for what, send := range forged {
		box.expect(t, what+", before any link is tied", true, send)
	}
	for _, name := range []string{"a", "b", "c"} {
		run.attach(t, w, "x", name)
	}
	shut := func() {
		t.Helper()
		for what, send := range forged {
			box.expect(t, what, false, send)
		}
		box.expect(t, "b's own", true, w.frame(t, "b", "a", "b", "b"))
	}
	shut()
	// Neither a flush nor the loss of the runtime's records unties a link.
	must(t, os.RemoveAll(filepath.Join(run.cache, "results")))
	nft(t, "flush ruleset")
	shut()
}

func TestAPodCannotAnswerForItsNeighbour(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	p := &prober{wire: newWire(t)}
	// c takes an address that it was not given, and only c answers there.
	p.wire["taken"] = station{addresses: []string{"10.42.0.9", "fd42::9"}}
	must(t, p.wire["c"].within(func() error { return raise("eth0", p.wire["taken"].addresses...) }))
	run := startRun(t, fake.NewSimpleClientset())
	for _, name := range []string{"a", "c"} {
		run.attach(t, p.wire, "x", name)
	}
	eventually(t, func() error {
		if !strings.Contains(nft(t, "list ruleset"), `"veth-c" : goto`) {
			return errors.New("c is not tied")
		}
		return nil
	})
	p.expect(t, "a c 80 tcp, node c 80 tcp", "a taken, node taken")
	neighbours, err := netlink.NeighList(0, netlink.FAMILY_ALL)
	must(t, err)
	for _, neighbour := range neighbours {
		if slices.Contains(p.wire["taken"].addresses, neighbour.IP.String()) && len(neighbour.HardwareAddr) > 0 {
			t.Errorf("the node has learnt that %s is at %s", neighbour.IP, neighbour.HardwareAddr)
		}
	}
}

func TestAStartingPodIsKnownFromTheRuntime(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	p := &prober{wire: newWire(t)}
	selected, other := p.pod("x", "a"), p.pod("z", "new")
	selected.Status, other.Status = corev1.PodStatus{Phase: corev1.PodPending}, corev1.PodStatus{Phase: corev1.PodPending}
	run := startRun(t, fake.NewSimpleClientset(newNamespace("x"), newNamespace("z"), selected, other, p.pod("z", "b"), newPolicy(t, "deny", "")))
	p.expect(t, "far b", "new b, new far, a b, b a")
	run.attach(t, p.wire, "x", "a")
	run.attach(t, p.wire, "z", "new")
	p.expect(t, "new b, b new, new far, new node, a b", "b a, new a")
}

func TestTheRuntimeDecidesWhoHasAnAddress(t *testing.T) {
	first, second := netip.MustParseAddr("10.42.0.2"), netip.MustParseAddr("10.42.0.3")
	known := func(name, uid string, has ...netip.Addr) *pod {
		return &pod{ObjectMeta: metav1.ObjectMeta{Namespace: "x", Name: name}, node: thisNode, uid: uid, addresses: has}
	}
	link := []podLink{{pod: podID{"x", "a", "1"}, addresses: []netip.Addr{first}}}
	for name, test := range map[string]struct {
		pods []*pod
		want string
	}{
		"before its status has the address": {[]*pod{known("a", "1")}, "a"},
		"its sandbox was made again":        {[]*pod{known("a", "1", second)}, "a"},
		"another's status still has it":     {[]*pod{known("a", "1"), known("b", "2", first)}, "a"},
		"the API has not told of the pod":   {[]*pod{known("b", "2", first)}, ""},
		"a later pod has its name":          {[]*pod{known("a", "2")}, ""},
		"another pod claims its uid":        {[]*pod{known("b", "1")}, ""},
	} {
		got := ""
		if owner := ownersOf(cluster{pods: test.pods, links: link}, thisNode)[first]; owner != nil {
			got = owner.Name
		}
		if got != test.want {
			t.Errorf("%s: the address is of %q, want %q", name, got, test.want)
		}
	}
}

func TestAWatchThatFailsMakesTheRulesStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		first := watch.NewRaceFreeFake()
		var away atomic.Bool
		var opened atomic.Int32
		client.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			switch {
			case opened.Add(1) == 1:
				return true, first, nil
			case away.Load():
				time.Sleep(5 * time.Second) // as client-go does when its connections are closed
				return true, watch.NewEmptyWatch(), nil
			}
			return true, watch.NewRaceFreeFake(), nil
		})
		w, err := newWatcher(client)
		must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer w.wait()
		defer cancel()
		w.start(ctx)
		staleIn := func(wait time.Duration) bool {
			time.Sleep(wait)
			synctest.Wait()
			return errors.Is(w.current(time.Now()), ErrStale)
		}
		if staleIn(time.Hour) {
			t.Error("a quiet watch counts as stale")
		}
		away.Store(true)
		if first.Stop(); staleIn(staleAfter / 2) {
			t.Error("a moment without a watch counts as stale")
		}
		if !staleIn(staleAfter) {
			t.Error("the failure is not noticed")
		}
		if away.Store(false); staleIn(time.Minute) {
			t.Error("the recovery is not noticed")
		}
	})
}
