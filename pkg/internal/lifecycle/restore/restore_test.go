package restore

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhichHostTakesASnapshot(t *testing.T) {
	server := nodestate.Record{Role: clusterinfo.Server, Created: true}
	for name, test := range map[string]struct {
		stored                      *nodestate.Record
		ofCluster, supervised, want bool
	}{
		"a blank host":                {nil, false, false, true},
		"a host that is joining":      {nil, false, true, false},
		"a server of the cluster":     {&server, true, true, true},
		"a server of another cluster": {&server, false, false, false},
		"an agent":                    {&nodestate.Record{Role: clusterinfo.Agent, Created: true}, true, false, false},
		"a removed server":            {&nodestate.Record{Role: clusterinfo.Server, Created: true, Removed: true}, true, false, false},
	} {
		if err := admit(test.stored, test.ofCluster, test.supervised); (err == nil) != test.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func peer(name string) clusterinfo.Peer {
	return clusterinfo.Peer{Name: name, Address: netip.AddrFrom4([4]byte{192, 0, 2, name[0]})}
}

// restoredOnB is what b says after a restore that was ordered an hour ago.
func restoredOnB() clusterinfo.Standing {
	history := []clusterinfo.Restore{{Epoch: 5, Server: "b", Ordered: time.Now().Add(-time.Hour)}}
	return clusterinfo.Standing{Server: peer("b"), Epoch: 5, Ready: true, Now: time.Now(), Lineage: clusterinfo.Lineage{History: history}}
}

// serverA is in epoch 0, beside b and c. Its etcd last wrote so long ago, and its quorum has recorded the pending epoch.
func serverA(t *testing.T, lastWrite time.Duration, pending int64, others ...clusterinfo.Standing) (f Follower, rejoined *[]string) {
	l, rejoined := layout.Under(t.TempDir(), "/var/lib/keelson"), new([]string)
	must(t, os.MkdirAll(l.DataDir, 0o700))
	must(t, nodestate.SaveView(l, clusterinfo.View{Servers: []clusterinfo.Peer{peer("a"), peer("b"), peer("c")}}))
	return Follower{
		Layout: l, Own: peer("a"), Board: new(health.Board), Log: logtext.To(t.Output()),
		LastWrite: func() (time.Time, error) { return time.Now().Add(-lastWrite), nil },
		ReadOwnData: func(context.Context) (*store.Contents, error) {
			c := new(store.Contents)
			c.Lineage.Pending.Epoch = pending
			return c, nil
		},
		Ask: func(_ context.Context, at netip.Addr) (clusterinfo.Standing, error) {
			for _, other := range others {
				if other.Server.Address == at {
					return other, nil
				}
			}
			return clusterinfo.Standing{}, errors.New("no answer")
		},
		Rejoin: func(_ context.Context, through netip.Addr, epoch int64) error {
			*rejoined = append(*rejoined, fmt.Sprint(through, " ", epoch))
			return nil
		},
	}, rejoined
}

func TestWhenAServerGivesUpItsData(t *testing.T) {
	copied, starting := restoredOnB(), restoredOnB()
	copied.Branch, starting.Ready = 5, false
	goneOn := clusterinfo.Standing{Server: peer("c"), Refused: []int64{5}, Now: time.Now()}
	for name, test := range map[string]struct {
		lastWrite      time.Duration
		pending        int64
		others         []clusterinfo.Standing
		follows, warns bool
	}{
		"nobody answers":                       {2 * time.Hour, 0, nil, false, false},
		"it was off during the restore":        {2 * time.Hour, 0, []clusterinfo.Standing{restoredOnB()}, true, false},
		"its quorum has recorded the restore":  {0, 5, []clusterinfo.Standing{restoredOnB()}, true, false},
		"it has committed data since":          {0, 0, []clusterinfo.Standing{restoredOnB()}, false, true},
		"it was off, and its cluster went on":  {2 * time.Hour, 0, []clusterinfo.Standing{restoredOnB(), goneOn}, false, true},
		"a copy of the cluster was restored":   {2 * time.Hour, 0, []clusterinfo.Standing{copied}, false, false},
		"the restored server is not yet ready": {2 * time.Hour, 0, []clusterinfo.Standing{starting}, false, false},
	} {
		f, rejoined := serverA(t, test.lastWrite, test.pending, test.others...)
		restart, err := f.Sync(t.Context())
		must(t, err)
		if followed := slices.Equal(*rejoined, []string{peer("b").Address.String() + " 5"}); restart != test.follows || followed != test.follows || f.Board.Stands("restore-refused") != test.warns {
			t.Errorf("%s: restarts: %t, has joined %v, and says %v", name, restart, *rejoined, f.Board.List())
		}
	}
}

func TestARefusalLasts(t *testing.T) {
	f, rejoined := serverA(t, 0, 0, restoredOnB())
	_, err := f.Sync(t.Context())
	must(t, err)
	// As if its data had been put back from an old copy of the disk.
	f.LastWrite = func() (time.Time, error) { return time.Time{}, nil }
	if restart, _ := f.Sync(t.Context()); restart || len(*rejoined) > 0 || !slices.Equal(f.Standing().Refused, []int64{5}) {
		t.Errorf("it has joined %v, and refuses %v", *rejoined, f.Standing().Refused)
	}
}

func TestCancel(t *testing.T) {
	for task, calledOff := range map[backup.Task]bool{backup.Restore: true, backup.ClearImages: true, backup.Rejoin: false} {
		l := layout.Under(t.TempDir(), "/var/lib/keelson")
		must(t, nodestate.Work(t.Context(), l, func(work string) error { return backup.Pending{Task: task}.Place(l, work) }))
		err := Host{Caller: control.Caller{Client: control.At(l), Log: logtext.To(t.Output())}}.Cancel(t.Context())
		if (err == nil) != calledOff || backup.IsPending(l) == calledOff {
			t.Errorf("%s: got %v", task, err)
		}
	}
}
