package gctune

import (
	"context"
	"runtime/metrics"
	"sync"
	"testing"
	"time"
)

func TestRoomFollowsThePace(t *testing.T) {
	const mb = 1e6
	start := heap{at: time.Unix(0, 0)}
	for _, c := range []struct {
		name                     string
		seconds, allocated, live float64
		want                     int
	}{
		{"nothing happens", 5, 0, 100 * mb, quietPercent},
		{"two megabytes a second", 5, 10 * mb, 100 * mb, 40},
		{"a storm", 5, 900 * mb, 100 * mb, busyPercent},
		{"a collection just after a look", 0.001, 0.1 * mb, 100 * mb, quietPercent},
		{"a burst just after a look", 0.001, 10 * mb, 100 * mb, busyPercent},
		{"no collection yet", 5, mb, 0, busyPercent},
	} {
		now := heap{at: start.at.Add(time.Duration(c.seconds * float64(time.Second))), allocated: c.allocated, live: c.live}
		if got := now.percent(start); got != c.want {
			t.Errorf("%s: %d, want %d", c.name, got, c.want)
		}
	}
}

func percentNow() int {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

var garbage []byte

func TestAQuietProcessGivesWayAndABusyOneGetsItsRoomBack(t *testing.T) {
	live := make([]byte, 64<<20)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { pace(ctx, 200*time.Millisecond) })
	await := func(want int, meanwhile func()) {
		for deadline := time.Now().Add(time.Minute); percentNow() != want; meanwhile() {
			if time.Now().After(deadline) {
				t.Fatalf("GOGC is %d, and not %d", percentNow(), want)
			}
		}
	}
	idle := func() { time.Sleep(20 * time.Millisecond) }
	await(quietPercent, idle)
	await(busyPercent, func() { garbage = make([]byte, 1<<20) })
	await(quietPercent, idle)
	cancel()
	running.Wait()
	if live[0]++; percentNow() != busyPercent {
		t.Errorf("it has left GOGC at %d", percentNow())
	}
}
