package restartlock

import (
	"context"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

func TestWhenAServerMayRestart(t *testing.T) {
	for _, test := range []struct {
		situation
		want string
	}{
		{situation{}, ""},
		{situation{holder: "b", heldFor: 2 * time.Minute, spare: true}, "it is the turn of b"},
		{situation{holder: "b", heldFor: time.Hour, spare: true}, ""},
		{situation{holder: "b", heldFor: time.Hour, unwell: []string{"b"}, spare: true}, "b has not come back from its restart"},
		{situation{unwell: []string{"c"}}, "the cluster would lose its quorum, since it is without c"},
		{situation{unwell: []string{"c"}, spare: true}, ""},
		{situation{holder: "b", unwell: []string{"b"}, urgent: true}, ""},
	} {
		if got := test.waitsFor(); got != test.want {
			t.Errorf("%+v: got %q", test.situation, got)
		}
	}
}

// threeServers returns the servers a, b and c of one store. down names those whose etcd does not work.
func threeServers(t *testing.T, down ...string) (servers []*Server) {
	db, quorum := store.New(new(storetest.Database)), health.Quorum{Voters: 3}
	contents, err := db.Update(t.Context(), func(c *store.Contents) error {
		for i, name := range []string{"a", "b", "c"} {
			address := netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
			c.Nodes[name] = store.Node{Name: name, Role: clusterinfo.Server, KeyID: name, Addresses: []netip.Addr{address}}
			quorum.Members = append(quorum.Members, health.Member{Name: name, Address: address.String(), Healthy: !slices.Contains(down, name)})
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, member := range quorum.Members {
		servers = append(servers, &Server{
			Name: member.Name, Store: db, View: contents.View, EtcdCrashes: func() bool { return false },
			Survey: func(context.Context, []clusterinfo.Peer) health.Quorum { return quorum }, Serves: func(context.Context, netip.Addr) bool { return true },
		})
	}
	return servers
}

func TestOneServerAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, servers, board := t.Context(), threeServers(t), new(health.Board)
		first, second := Request{Board: board, Code: "first"}, Request{Board: board, Code: "second"}
		if !first.Take(ctx, servers[0], false) || second.Take(ctx, servers[1], false) {
			t.Fatal("the first server must get the lock, and the second wait")
		} else if err := servers[1].Release(ctx); err != nil || second.Take(ctx, servers[1], false) {
			t.Fatalf("a server has released a lock that it does not have: %v", err)
		}
		time.Sleep(2 * time.Minute)
		if second.Take(ctx, servers[1], false) || !board.Stands("second") {
			t.Fatal("a long wait must go on, with a warning")
		} else if err := servers[0].Release(ctx); err != nil || !second.Take(ctx, servers[1], false) || board.Stands("second") {
			t.Fatalf("the second server must get the lock, and lose the warning: %v", err)
		}
	})
}

func TestNoRestartCostsTheQuorum(t *testing.T) {
	servers, request := threeServers(t, "c"), Request{Board: new(health.Board), Code: "waiting"}
	if request.Take(t.Context(), servers[0], false) || !request.Board.Stands("waiting") {
		t.Error("with one of three down, a second must wait, and say so")
	} else if !request.Take(t.Context(), servers[0], true) {
		t.Error("an urgent request must go ahead")
	}
}
