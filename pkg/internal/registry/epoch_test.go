package registry

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
)

func TestReopening(t *testing.T) {
	at := func(last byte) []netip.Addr { return []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, last})} }
	c, _ := decode(nil)
	for i, name := range []string{"namesake", "neighbour", "other", "removed"} {
		c.Nodes[name] = Node{Name: name, Role: cluster.Server, KeyID: name, Addresses: at(byte(i)), Member: 7}
	}
	c.Turn, c.Rollout.Phase = "other", Running
	own := Node{Name: "namesake", Role: cluster.Server, KeyID: "new", Addresses: at(1)}
	c.Reopen(5, own, []string{"removed", "joined and removed since"}, time.Now())
	if err := c.Register(own, nil); err != nil {
		t.Fatal(err)
	}
	c, _ = decode(encode(c))
	view := c.View()
	if view.Epoch != 5 || view.Turn != "" || view.Upgrading || !slices.Equal(c.Away(), []string{"other"}) || c.Nodes["other"].Member != 0 ||
		!slices.Equal(view.Tombstones, []string{"joined and removed since", "namesake", "neighbour", "removed"}) {
		t.Errorf("got %+v", c)
	}
	if !c.Tombstones["namesake"].Finished || c.Tombstones["neighbour"].Finished {
		t.Error("the Node of the same name must stay, and the other must go")
	}
}
