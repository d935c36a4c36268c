package clusterinfo

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

func TestJudge(t *testing.T) {
	noon := time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC)
	at := func(minutes int) time.Time { return noon.Add(time.Duration(minutes) * time.Minute) }
	asked := Peer{Name: "other", Address: netip.MustParseAddr("192.0.2.2")}
	restored := func(s *Standing, epoch int64, minute int) {
		s.Lineage, s.Epoch = s.After(Restore{Epoch: epoch, Parent: s.Epoch, Ordered: at(minute)}), epoch
	}
	// Unless a case changes that, the other has restored at noon into epoch 20, and it is an hour later.
	for _, test := range []struct {
		name      string
		lastWrite int
		change    func(own, theirs *Standing)
		want      Verdict
	}{
		{"the quorum has recorded the order", 59, func(own, _ *Standing) { own.Pending.Epoch = 20 }, Follow},
		{"nothing was committed since the order", -1, func(_, _ *Standing) {}, Follow},
		{"the cluster has gone on", 1, func(_, _ *Standing) {}, Refuse},
		{"it has gone on, and their clock is a day ahead", 1, func(_, theirs *Standing) {
			theirs.Now, theirs.History[0].Ordered = theirs.Now.AddDate(0, 0, 1), noon.AddDate(0, 0, 1)
		}, Refuse},
		{"it has not, and their clock is a day behind", -1, func(_, theirs *Standing) {
			theirs.Now, theirs.History[0].Ordered = theirs.Now.AddDate(0, 0, -1), noon.AddDate(0, 0, -1)
		}, Follow},
		{"the quorum has recorded another, lower order", 59, func(own, _ *Standing) { own.Pending.Epoch = 19 }, Refuse},
		{"a higher order is still to come", 59, func(own, _ *Standing) { own.Pending.Epoch = 21 }, Undecided},
		{"a refusal is for good", -1, func(own, _ *Standing) { own.Refused = []int64{20} }, Refuse},
		{"a second restore does not make up for a refused one", -1, func(own, theirs *Standing) { own.Refused = []int64{20}; restored(theirs, 30, 50) }, Refuse},
		{"nor for one that the cluster has written past", 10, func(_, theirs *Standing) { restored(theirs, 30, 50) }, Refuse},
		{"a server that was off through two restores", -1, func(_, theirs *Standing) { restored(theirs, 30, 50) }, Follow},
		{"a restore on a blank host", -1, func(_, theirs *Standing) { theirs.Lineage = NewBranch(20, noon) }, Apart},
		{"a copy of a disk at another address", -1, func(_, theirs *Standing) { theirs.Server.Address = netip.MustParseAddr("192.0.2.9") }, Apart},
		{"another server at that address", -1, func(_, theirs *Standing) { theirs.Server.Name = "stranger" }, Apart},
		{"a server of the first release, which says nothing of its restore", -1, func(_, theirs *Standing) { theirs.History = nil }, Refuse},
		{"the same epoch", 59, func(own, _ *Standing) { restored(own, 20, 0) }, Together},
		{"the lower of two at once", 1, func(own, _ *Standing) { restored(own, 19, 0); own.History[0].Started = at(0) }, Follow},
		{"the higher of two at once", 1, func(own, _ *Standing) { restored(own, 21, 0) }, Apart},
		{"the lower has been in use for long", 59, func(own, _ *Standing) { restored(own, 19, 0); own.History[0].Started = at(0) }, Refuse},
		{"two restores that were not at once", -29, func(own, _ *Standing) { restored(own, 19, -30) }, Refuse},
	} {
		own, theirs := Standing{Epoch: 10, Now: at(60)}, Standing{Server: asked, Epoch: 10, Now: at(60)}
		restored(&theirs, 20, 0)
		test.change(&own, &theirs)
		if got := Judge(own, at(test.lastWrite), asked, theirs); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestOfRestoresAtOnceExactlyOneStands(t *testing.T) {
	random, now := rand.New(rand.NewPCG(1, 4)), time.Now()
	for range 500 {
		var servers []Standing
		for _, name := range []string{"a", "b", "c"} {
			epoch := NextEpoch(now.Add(time.Duration(random.IntN(2))*time.Second), random.Uint32(), 0)
			servers = append(servers, Standing{Server: Peer{Name: name}, Epoch: epoch, Now: now, Lineage: Lineage{}.After(Restore{Epoch: epoch, Ordered: TimeOf(epoch), Started: now})})
		}
		standing := 0
		for _, own := range servers {
			follows := false
			for _, other := range servers {
				follows = follows || Judge(own, now, other.Server, other) == Follow
			}
			if !follows {
				standing++
			}
		}
		if standing != 1 {
			t.Fatalf("%d stand of %+v", standing, servers)
		}
	}
}

func TestAnEpochIsAboveAllThatAreKnown(t *testing.T) {
	now := time.Now()
	// The first release took the time in seconds, and a clock may have been set back.
	for _, known := range []int64{0, now.Unix(), NextEpoch(now, 1<<randomBits-1, 0), NextEpoch(now.AddDate(1, 0, 0), 0, 0)} {
		if got := NextEpoch(now, 0, 0, known); got <= known {
			t.Errorf("%d follows %d", got, known)
		}
	}
}

func TestWhichEpochsAreDeadEnds(t *testing.T) {
	view := View{Epoch: 30, Lineage: NewBranch(10, time.Now()).After(Restore{Epoch: 20, Parent: 10, Server: "a"}).After(Restore{Epoch: 30, Parent: 20, Server: "a"})}.Public()
	for epoch, want := range map[int64]bool{5: false, 10: false, 19: true, 20: false, 30: false, 31: true} {
		if view.Abandons(epoch) != want {
			t.Errorf("from %d: want %t", epoch, want)
		}
	}
}
