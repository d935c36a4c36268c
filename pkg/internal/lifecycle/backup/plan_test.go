package backup

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func TestWhoSpeaksForTheCluster(t *testing.T) {
	known, other := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.9")
	view := clusterinfo.View{Servers: []clusterinfo.Peer{{Name: "s1", Address: known}}}
	for _, test := range []struct {
		name          string
		role          clusterinfo.Role
		recorded, has netip.Addr
		want          bool
	}{
		{"a server", clusterinfo.Server, known, known, true},
		{"a blank host at its address", "", netip.Addr{}, known, false},
		{"an agent", clusterinfo.Agent, known, known, false},
		{"a copy of its disk", clusterinfo.Server, known, other, false},
		{"a copy that has been started", clusterinfo.Server, other, other, false},
	} {
		network := facts.Network{Addresses: []facts.Address{{Prefix: netip.PrefixFrom(test.has, 24), Link: "eth0"}}}
		if isMember(nodestate.Record{Role: test.role, NodeName: "s1", Address: test.recorded}, view, network) != test.want {
			t.Errorf("%s: want %t", test.name, test.want)
		}
	}
}

func TestOnlyAMembersOrderNamesOtherServers(t *testing.T) {
	view := clusterinfo.View{Epoch: 3, Servers: []clusterinfo.Peer{{Name: "s1"}, {Name: "s2"}}, Tombstones: []string{"removed since"}}
	for _, member := range []bool{true, false} {
		site := Site{Record: nodestate.Record{NodeName: "s1", Epoch: 3}, View: view, Member: member}
		order, err := site.pendingFor(Manifest{View: clusterinfo.View{Servers: view.Servers}}, nil, time.Now(), 1)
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
	order, err := site.pendingFor(Manifest{Shared: map[string][]byte{"same": []byte("2")}}, held, time.Now(), 1)
	if err != nil || !slices.Equal(order.Manifest.View.Secrets, []string{"newer", "same"}) {
		t.Errorf("got %+v, %v", order, err)
	}
	if _, err := site.pendingFor(Manifest{Shared: map[string][]byte{"same": []byte("other")}}, held, time.Now(), 1); err == nil || !strings.Contains(err.Error(), "another secret same") {
		t.Errorf("got %v", err)
	}
}

func TestASecondOrderIsRefused(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	second := func() error { return Alone(l, func() error { return errors.New("it has run") }) }
	must(t, Alone(l, func() error {
		if err := second(); !errors.Is(err, ErrPending) {
			t.Errorf("beside the first: %v", err)
		}
		return nodestate.Work(t.Context(), l, func(work string) error { return Pending{Task: Rejoin}.Place(l, work) })
	}))
	if err := second(); !errors.Is(err, ErrPending) {
		t.Errorf("after the first: %v", err)
	}
}
