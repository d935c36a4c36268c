// Package gctune keeps the memory of a long-running process of the one executable small. It touches only its own process.
package gctune

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// Go lets a heap double before it collects, which suits a busy process. A quiet one would hold that half for nothing.
	busyPercent, quietPercent = 100, 10
	// spacing is how far apart collections stay, with less room than Go's own.
	spacing = 20 * time.Second
	look    = 5 * time.Second
)

// Collect gives the heap as much room as the process fills in twenty seconds, but no more than Go would, until it is stopped.
// Whoever sets GOGC gets what they asked for instead.
func Collect() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if os.Getenv("GOGC") == "" {
		running.Go(func() { pace(ctx, look) })
	}
	return func() { cancel(); running.Wait() }
}

func pace(ctx context.Context, look time.Duration) {
	defer debug.SetGCPercent(busyPercent)
	tick := time.NewTicker(look)
	defer tick.Stop()
	last, percent := readHeap(), busyPercent
	for collected := nextCollection(); ; {
		// Only a whole look can show that it is quiet, but the first collection of a burst shows that it is not.
		early := false
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-collected:
			collected, early = nextCollection(), true
		}
		now := readHeap()
		wanted := now.percent(last)
		if early && wanted <= percent {
			continue
		} else if !early {
			last = now
		}
		debug.SetGCPercent(wanted)
		if !early && (wanted < percent/2 || now.holdsTooMuch(wanted)) {
			debug.FreeOSMemory()
		}
		percent = wanted
	}
}

// nextCollection gets a value when one has ended.
func nextCollection() <-chan struct{} {
	ended := make(chan struct{})
	runtime.AddCleanup(new(*byte), func(ended chan struct{}) { close(ended) }, ended)
	return ended
}

// heap is in bytes.
type heap struct {
	at                    time.Time
	allocated, live, free float64
}

func readHeap() heap {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	metrics.Read(samples)
	return heap{time.Now(), float64(samples[0].Value.Uint64()), float64(samples[1].Value.Uint64()), float64(samples[2].Value.Uint64())}
}

// percent is the GOGC for the pace since an earlier look.
func (h heap) percent(earlier heap) int {
	room := (h.allocated - earlier.allocated) * float64(spacing) / float64(max(h.at.Sub(earlier.at), time.Second))
	return int(min(max(100*room/max(h.live, 1), quietPercent), busyPercent))
}

// holdsTooMuch is true of free pages that will not be needed. Go returns them too, but over minutes.
func (h heap) holdsTooMuch(percent int) bool {
	return percent < busyPercent && h.free > h.live*float64(percent+quietPercent)/100
}
