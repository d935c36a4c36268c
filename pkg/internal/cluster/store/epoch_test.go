package store

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func TestReopening(t *testing.T) {
	at := func(last byte) []netip.Addr { return []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, last})} }
	for _, blankHost := range []bool{false, true} {
		c, _ := Decode(nil)
		for i, name := range []string{"namesake", "neighbour", "other", "removed"} {
			c.Nodes[name] = Node{Name: name, Role: clusterinfo.Server, KeyID: name, Addresses: at(byte(i)), Member: 7}
		}
		c.RestartLock, c.Rollout.Phase = "other", Running
		own := Node{Name: "namesake", Role: clusterinfo.Server, KeyID: "new", Addresses: at(1)}
		given := clusterinfo.View{Tombstones: []string{"removed", "joined and removed since"}}
		if blankHost {
			given.Lineage = clusterinfo.NewBranch(5, time.Now())
		}
		c.Reopen(5, own, given, time.Now())
		must(t, c.Register(own, nil))
		c, _ = Decode(encode(c))
		view := c.View()
		if view.Epoch != 5 || view.RestartLock != "" || view.Upgrading || len(view.Servers) != 1 || c.Nodes["other"].Member != 0 ||
			!slices.Equal(view.Tombstones, []string{"joined and removed since", "namesake", "neighbour", "removed"}) {
			t.Errorf("got %+v", c)
		}
		if !c.Tombstones["namesake"].Finished || c.Tombstones["neighbour"].Finished {
			t.Error("the Node of the same name must stay, and the other must go")
		}
		// A server that is away is called, and a former one never.
		if view.Unconfirmed != blankHost || (len(c.Former()) == 1) != blankHost || (len(view.Away) == 1) == blankHost {
			t.Errorf("on a blank host: %t; away: %v; former: %v", blankHost, view.Away, c.Former())
		}
	}
}

func TestTheQuorumRecordsTheHighestOrder(t *testing.T) {
	c, _ := Decode(nil)
	c.Epoch = 10
	for _, step := range []struct {
		epoch, parent, stands int64
		want                  string
	}{{20, 10, 20, ""}, {19, 10, 20, "restore-pending"}, {21, 10, 21, ""}, {22, 9, 21, "restored-meanwhile"}} {
		if got := code(c.RecordRestore(clusterinfo.Restore{Epoch: step.epoch, Parent: step.parent})); got != step.want || c.View().Pending.Epoch != step.stands {
			t.Errorf("%+v: got %q and %+v", step, got, c.View().Pending)
		}
	}
}
