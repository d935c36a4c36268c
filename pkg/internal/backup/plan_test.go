package backup

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/host"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/state"
)

func TestWhoSpeaksForTheCluster(t *testing.T) {
	known, other := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.9")
	view := cluster.View{Servers: []cluster.Peer{{Name: "s1", Address: known}}}
	for _, test := range []struct {
		name          string
		role          cluster.Role
		recorded, has netip.Addr
		want          bool
	}{
		{"a server", cluster.Server, known, known, true},
		{"a blank host at its address", "", netip.Addr{}, known, false},
		{"an agent", cluster.Agent, known, known, false},
		{"a copy of its disk", cluster.Server, known, other, false},
		{"a copy that has been started", cluster.Server, other, other, false},
	} {
		network := host.Network{Addresses: []host.Address{{Prefix: netip.PrefixFrom(test.has, 24), Link: "eth0"}}}
		if isMember(state.Record{Role: test.role, NodeName: "s1", Address: test.recorded}, view, network) != test.want {
			t.Errorf("%s: want %t", test.name, test.want)
		}
	}
}

func TestOnlyAMembersOrderNamesOtherServers(t *testing.T) {
	view := cluster.View{Epoch: 3, Servers: []cluster.Peer{{Name: "s1"}, {Name: "s2"}}, Tombstones: []string{"removed since"}}
	for _, member := range []bool{true, false} {
		site := Site{Record: state.Record{NodeName: "s1", Epoch: 3}, View: view, Member: member}
		order, err := site.orderFor(Manifest{View: cluster.View{Servers: view.Servers}}, nil, time.Now(), 1)
		must(t, err)
		got := order.viewOf(site.Record)
		if len(got.Servers) != 1 || (len(got.Away) == 1) != member || got.Unconfirmed == member || (got.Branch == 0) != member ||
			got.Latest().Epoch != order.Epoch || !slices.Equal(got.Tombstones, view.Tombstones) {
			t.Errorf("member %t: got %+v", member, got)
		}
	}
}

func TestARestoreReplacesNoSharedSecret(t *testing.T) {
	site := Site{Layout: layout.Under("/", "/data")}
	held := map[string][]byte{"newer": []byte("1"), "same": []byte("2")}
	order, err := site.orderFor(Manifest{Shared: map[string][]byte{"same": []byte("2")}}, held, time.Now(), 1)
	if err != nil || !slices.Equal(order.Manifest.View.Secrets, []string{"newer", "same"}) {
		t.Errorf("got %+v, %v", order, err)
	}
	if _, err := site.orderFor(Manifest{Shared: map[string][]byte{"same": []byte("other")}}, held, time.Now(), 1); err == nil || !strings.Contains(err.Error(), "another secret same") {
		t.Errorf("got %v", err)
	}
}

func TestASecondOrderIsRefused(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	second := func() error { return Alone(l, func() error { return errors.New("it has run") }) }
	must(t, Alone(l, func() error {
		if err := second(); !errors.Is(err, ErrOrdered) {
			t.Errorf("beside the first: %v", err)
		}
		return state.Work(t.Context(), l, func(work string) error { return Order{Task: Rejoin}.Place(l, work) })
	}))
	if err := second(); !errors.Is(err, ErrOrdered) {
		t.Errorf("after the first: %v", err)
	}
}
